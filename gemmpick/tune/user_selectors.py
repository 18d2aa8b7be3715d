"""The selectors in the user's data folder, one for each card and operation."""

import re
from pathlib import Path

from gemmpick.core.errors import InputError
from gemmpick.core.gpu import Gpu
from gemmpick.files import replacing
from gemmpick.kernels import DENSE, operation_in
from gemmpick.selector import installed
from gemmpick.selector.file import SelectorFile


def card_key(gpu: Gpu) -> str:
    """Names a card in paths and in the registry. A slice of a card differs in its SMs."""
    return "-".join([*re.findall("[a-z0-9]+", gpu.name.lower()), f"{gpu.sms}sm"])


def path_for(gpu: Gpu, operation: str = DENSE) -> Path:
    return _folder(installed.user_folder(), operation) / f"{card_key(gpu)}.json"


def write(file: SelectorFile, path: Path) -> Path:
    with replacing(path) as draft:
        draft.write_bytes(file.to_json().encode())
    return path


def install(file: SelectorFile) -> Path:
    if (operation := operation_in(file)) is None:
        raise InputError(
            f"a selector with the keys {', '.join(file.keys)} is for none of gemmpick's "
            "operations, so it cannot be installed: write it to a file, and load that"
        )
    return write(file, path_for(file.gpu, operation))


def serving(gpu: Gpu, operation: str = DENSE) -> SelectorFile:
    """What would pick on this card now."""
    return _found(gpu, operation, installed.user_folder(), installed.SHIPPED_FOLDER)


def shipped(gpu: Gpu, operation: str = DENSE) -> SelectorFile:
    """What would pick on this card if nothing had been installed."""
    return _found(gpu, operation, installed.SHIPPED_FOLDER)


def _found(gpu: Gpu, operation: str, *roots: str) -> SelectorFile:
    selector = installed.Installed(*(_folder(root, operation) for root in roots)).serving(gpu)
    return (selector.file if selector else installed.VENDOR_ONLY)._replace(gpu=gpu)


def _folder(root: str, operation: str) -> Path:
    return Path(root) if operation == DENSE else Path(root, operation)
