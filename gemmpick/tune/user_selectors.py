"""The selectors in the user's data folder, one for each card."""

import re
from pathlib import Path

from gemmpick.core.gpu import Gpu
from gemmpick.files import replacing
from gemmpick.selector import installed
from gemmpick.selector.file import SelectorFile, require_dense


def card_key(gpu: Gpu) -> str:
    """Names a card in paths and in the registry. A slice of a card differs in its SMs."""
    return "-".join([*re.findall("[a-z0-9]+", gpu.name.lower()), f"{gpu.sms}sm"])


def path_for(gpu: Gpu) -> Path:
    return Path(installed.user_folder(), f"{card_key(gpu)}.json")


def write(file: SelectorFile, path: Path) -> Path:
    with replacing(path) as draft:
        draft.write_bytes(file.to_json().encode())
    return path


def install(file: SelectorFile) -> Path:
    require_dense(file)
    return write(file, path_for(file.gpu))


def serving(gpu: Gpu) -> SelectorFile:
    """What `pick` would use on this card now."""
    return _found(gpu, installed.user_folder(), installed.SHIPPED_FOLDER)


def shipped(gpu: Gpu) -> SelectorFile:
    """What `pick` would use on this card if nothing had been installed."""
    return _found(gpu, installed.SHIPPED_FOLDER)


def _found(gpu: Gpu, *folders: str) -> SelectorFile:
    file = installed.Installed(*folders).file_for(gpu)
    return (file or installed.VENDOR_ONLY)._replace(gpu=gpu)
