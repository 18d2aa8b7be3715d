"""Where each GPU model's timings go."""

import re
from collections.abc import Sequence
from pathlib import Path

from gemmpick.core.gpu import Gpu
from gemmpick.dataset import journal


def dataset_paths(out: Path, models: Sequence[Gpu]) -> list[Path]:
    """With several models, each one's name is added to `out`.

    A single model gets `out` itself, unless an earlier run with several began a dataset for it.
    """
    names = [gpu.name for gpu in models]
    paths = []
    for gpu in models:
        label = gpu.name if names.count(gpu.name) == 1 else f"{gpu.name} {gpu.sms} SMs"
        words = "-".join(re.findall(r"[a-z0-9]+", label.lower().removeprefix("nvidia")))
        own = out.parent / f"{out.stem}-{words}{out.suffix}"
        is_begun = own.exists() or journal.beside(own).exists()
        paths.append(own if len(models) > 1 or (is_begun and not out.exists()) else out)
    return paths
