"""Where one kernel's timings and selectors are kept, and what its selector says."""

import glob
import warnings
from pathlib import Path
from types import FunctionType
from typing import NamedTuple

import torch
import triton

from gemmpick.autotuning import exported, settings, stored_timings
from gemmpick.autotuning.call import Medians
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
    """`shipped` is the decorator's `selector`: a file, or an exported folder."""

    def __init__(self, function: FunctionType, digest: str, shipped: Path | None = None) -> None:
        self._name, self._digest = function.__name__, digest
        is_folder = shipped is not None and shipped.is_dir()
        self._shipped_file = None if is_folder else shipped
        named = settings.named_folder(), shipped if is_folder else None
        self._shipped_folders = [*filter(None, named), *exported.folders_near(function)]
        self._learnt: dict[tuple[Gpu, bool], _Learnt] = {}
        self._shipped_times: dict[Gpu, dict[Key, Medians]] = {}
        self._local_times: dict[Gpu, dict[Key, Medians]] = {}
        self._warned: set[str] = set()

    def selector_path(self, gpu: Gpu) -> Path:
        return self._folder(gpu) / f"selector-{self._digest}.json"

    def timings_folder(self, gpu: Gpu | None = None) -> Path:
        return self._folder(gpu or current_gpu()) / f"{self._digest}-triton-{triton.__version__}"

    def timings_in(self, exported_folder: Path, gpu: Gpu | None = None) -> Path:
        card = card_key(gpu or current_gpu())
        return exported_folder / card / f"{self._name}-{self._digest}.json"

    def selector_in(self, exported_folder: Path, gpu: Gpu) -> Path:
        return self.timings_in(exported_folder, gpu).with_suffix(".selector.json")

    def local_times(self) -> dict[Key, Medians]:
        """Those of the data folder, which is read once. The caller adds what it times."""
        if (gpu := current_gpu()) not in self._local_times:
            self._local_times[gpu] = stored_timings.read_medians(self.timings_folder(gpu))
        return self._local_times[gpu]

    def shipped_times(self) -> dict[Key, Medians]:
        if (gpu := current_gpu()) not in self._shipped_times:
            found: dict[Key, Medians] = {}
            for folder in self._shipped_folders:
                try:
                    found = exported.read(self.timings_in(folder, gpu)) | found
                except InputError as error:
                    self.warn_once(f"cannot use its shipped timings: {error}")
            self._shipped_times[gpu] = found
        return self._shipped_times[gpu]

    def predicted_order(self, key: Key, shipped_only: bool) -> list[str]:
        """The names of configs, best first. Empty where no prediction can be made."""
        if (selector := self._current(shipped_only).selector) is None:
            return []
        ranked = selector.ranking(key) if key.names == selector.file.keys else []
        if not ranked:
            self.warn_once(f"cannot use its selector where `learn` saw no such key: {key.kind[1]}")
        return [instance.name for instance in ranked]

    def rejected(self) -> set[str]:
        """The names of the configs that `learn` found to be wrong, to crash or to hang."""
        return self._current(shipped_only=False).rejected

    def warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warnings.warn(f"gemmpick: {self._name} {message}", stacklevel=2)

    def _folder(self, gpu: Gpu) -> Path:
        return Path(data_folder(), "kernels", self._name, card_key(gpu))

    def _current(self, shipped_only: bool) -> _Learnt:
        if (place := (current_gpu(), shipped_only)) not in self._learnt:
            self._learnt[place] = self._load(*place)
        return self._learnt[place]

    def _load(self, gpu: Gpu, shipped_only: bool) -> _Learnt:
        """The installed selector, or else a shipped one. Warns if some exist and none fits."""
        own, source = self.selector_path(gpu), self._digest.partition("-")[0]
        installed = [] if shipped_only else sorted(own.parents[1].glob("*/selector-*.json"))
        same_source = [path for path in installed if source in path.name and path != own]
        in_folders = [
            path
            for folder in self._shipped_folders
            for path in sorted(folder.glob(f"*/{glob.escape(self.selector_in(folder, gpu).name)}"))
        ]
        reasons, rejected = [], set()
        first = own if own in installed else None
        for path in filter(None, (first, self._shipped_file, *in_folders, *same_source)):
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
                if path not in in_folders:  # a folder need not have every card
                    reasons.append(f"{path} is for the {selector.file.gpu.name}")
            else:
                return _Learnt(selector, failed)
            if source in str(digests):  # a wrong config stays wrong beside others, on any card
                rejected |= failed
        if reasons or installed:
            cause = "; ".join(reasons) or "its selector is for another source"
            self.warn_once(f"has no selector until `learn` is run again: {cause}")
        return _Learnt(None, rejected)
