"""The selectors in the user's data folder, one for each card and operation."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gemmpick.core.errors import InputError
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import VENDOR, VENDOR_FAMILY
from gemmpick.files import replacing
from gemmpick.kernels import DENSE, operation_in
from gemmpick.selector import installed
from gemmpick.selector.file import SelectorFile


def card_key(gpu: Gpu) -> str:
    """Names a card in paths and in the registry. A slice of a card differs in its SMs."""
    return "-".join([*re.findall("[a-z0-9]+", gpu.name.lower()), f"{gpu.sms}sm"])


def path_for(gpu: Gpu, operation: str = DENSE) -> Path:
    return Path(installed.folder_of(operation, installed.user_folder()), f"{card_key(gpu)}.json")


def write(file: SelectorFile, path: Path) -> Path:
    with replacing(path) as draft:
        draft.write_bytes(file.to_json().encode())
    return path


def operation_served(file: SelectorFile) -> str | None:
    """The operation that gemmpick can run by this selector. None if it picks others' kernels."""
    from gemmpick.dataset.content import EXTERNAL  # pandas would slow `import gemmpick.autotuning`

    families = {instance.family for instance in file.instances if instance != VENDOR}
    return None if families & {EXTERNAL, VENDOR_FAMILY} else operation_in(file)


def destination(file: SelectorFile) -> Path | None:
    """Where it would be installed. Others' kernels never take the place of gemmpick's."""
    if (operation := operation_in(file)) is None:
        return None
    if not operation_served(file):
        current = serving(file.gpu, operation)
        if operation_served(current) and current.instances != (VENDOR,):
            return None
    return path_for(file.gpu, operation)


@contextmanager
def installing(file: SelectorFile) -> Iterator[Path]:
    """The file is written before the block, and takes its place only if the block succeeds."""
    if (path := destination(file)) is None:
        raise InputError(
            f"a selector of kernels that gemmpick cannot run, such as {file.instances[-1].name!r}, "
            "cannot be installed: write it to a file with --out, and load that"
        )
    with replacing(path) as draft:
        draft.write_bytes(file.to_json().encode())
        yield path


def install(file: SelectorFile) -> Path:
    with installing(file) as path:
        return path


def installed_copy(file: SelectorFile) -> Path | None:
    """The installed file that holds this selector, if one does."""
    operation = operation_in(file)
    is_installed = operation and serving(file.gpu, operation) == file
    return destination(file) if is_installed else None


def picker(operation: str) -> installed.Installed:
    """The selectors on disk now. `installed.of_operation` keeps those that it first read."""
    roots = installed.user_folder(), installed.SHIPPED_FOLDER
    return installed.Installed(*roots, operation=operation)


def serving(gpu: Gpu, operation: str = DENSE) -> SelectorFile:
    """What would pick on this card now."""
    return _file_for(gpu, picker(operation))


def shipped(gpu: Gpu, operation: str = DENSE) -> SelectorFile:
    """What would pick on this card if nothing had been installed."""
    return _file_for(gpu, installed.Installed(installed.SHIPPED_FOLDER, operation=operation))


def _file_for(gpu: Gpu, selectors: installed.Installed) -> SelectorFile:
    selector = selectors.serving(gpu)
    return (selector.file if selector else installed.VENDOR_ONLY)._replace(gpu=gpu)
