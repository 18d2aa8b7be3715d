"""Where one kernel's timings and selectors are kept, and what its selector says."""

import warnings
from pathlib import Path
from typing import NamedTuple

import torch
import triton

from gemmpick.autotuning.identity import FAMILY
from gemmpick.core.errors import InputError
from gemmpick.core.gpu import Gpu
from gemmpick.core.key import Key
from gemmpick.kernels.card import describe
from gemmpick.selector import Selector, cards, load
from gemmpick.selector.installed import data_folder
from gemmpick.tune.user_selectors import card_key

INTERPRETER = Gpu("Triton interpreter", 0, 1, 0, 0, 0, 0.0, 0.0)


def current_gpu() -> Gpu:
    return INTERPRETER if triton.knobs.runtime.interpret else describe(torch.cuda.current_device())


class _Learnt(NamedTuple):
    selector: Selector | None
    rejected: set[str]


class KernelStore:
    """`digest` is that of the source, a hyphen, and that of the configs."""

    def __init__(self, name: str, digest: str, shipped: Path | None) -> None:
        self._name, self._digest, self._shipped = name, digest, shipped
        self._learnt: dict[Gpu, _Learnt] = {}
        self._warned: set[str] = set()

    def selector_path(self, gpu: Gpu) -> Path:
        return self._folder(gpu) / f"selector-{self._digest}.json"

    def timings_folder(self, gpu: Gpu | None = None) -> Path:
        return self._folder(gpu or current_gpu()) / f"{self._digest}-triton-{triton.__version__}"

    def predicted_order(self, key: Key) -> list[str]:
        """The names of configs, best first. Empty where no prediction can be made."""
        if (selector := self._current().selector) is None:
            return []
        ranked = selector.ranking(key) if key.names == selector.file.keys else []
        if not ranked:
            self.warn_once(f"is tuned where `learn` saw no such key: {key.kind[1]}")
        return [instance.name for instance in ranked]

    def rejected(self) -> set[str]:
        """The names of the configs that `learn` found to be wrong, to crash or to hang."""
        return self._current().rejected

    def warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warnings.warn(f"gemmpick: {self._name} {message}", stacklevel=2)

    def _folder(self, gpu: Gpu) -> Path:
        return Path(data_folder(), "kernels", self._name, card_key(gpu))

    def _current(self) -> _Learnt:
        if (gpu := current_gpu()) not in self._learnt:
            self._learnt[gpu] = self._load(gpu)
        return self._learnt[gpu]

    def _load(self, gpu: Gpu) -> _Learnt:
        """The installed selector, or else the shipped one. Warns if some exist and none fits."""
        own, source = self.selector_path(gpu), self._digest.partition("-")[0]
        installed = sorted(own.parents[1].glob("*/selector-*.json"))
        same_source = [path for path in installed if source in path.name and path != own]
        reasons, rejected = [], set()
        for path in filter(None, (own if own in installed else None, self._shipped, *same_source)):
            try:
                selector = load(path)
            except (InputError, OSError) as error:
                reasons.append(str(error))
                continue
            digests = selector.file.about.get("family_digests")
            failed = {each.name for each in selector.file.instances if each.legality.kinds == ()}
            if digests != {FAMILY: self._digest}:
                reasons.append(f"{path} is for another source or other configs")
            elif not cards.is_same(gpu, selector.file.gpu):
                reasons.append(f"{path} is for the {selector.file.gpu.name}")
            else:
                return _Learnt(selector, failed)
            if source in str(digests):  # a wrong config stays wrong beside others, on any card
                rejected |= failed
        if reasons or installed:
            cause = "; ".join(reasons) or "its selector is for another source"
            self.warn_once(f"is tuned until `learn` is run again: {cause}")
        return _Learnt(None, rejected)
