"""Which card CUDA would call device 0, found without starting CUDA.

Starting it takes a large part of a second, and a process that has done so cannot fork.
"""

# Importing pathlib would slow the first pick.
# ruff: noqa: PTH110, PTH123, PTH208

import os
from typing import NamedTuple

from gemmpick.selector import cards

DRIVER_FOLDER = "/proc/driver/nvidia/gpus"
DEVICE_FOLDER = "/dev"


class VisibleCard(NamedTuple):
    name: str
    uuid: str
    capability: int = 0  # 0: not asked, because the name is well known
    sms: int = 0


def first_visible() -> VisibleCard | None:
    wanted = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0].strip()
    # WSL has /dev/dxg in place of the driver's own files.
    if not wanted or not any(_has_device(name) for name in ("nvidiactl", "dxg")):
        return None
    found = _listed_by_driver()
    if not found or not all(cards.named(card.name) for card in found):
        from gemmpick.selector import nvml  # ctypes is slow to import

        found = [VisibleCard(*card) for card in nvml.list_cards()] or found
    if os.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
        found.sort(key=_speed, reverse=True)
    if wanted.isdecimal():
        found = found[int(wanted) :]
    elif not wanted.startswith("MIG-"):  # a slice's id does not say which card it is on
        found = [card for card in found if card.uuid.startswith(wanted)]
    return found[0] if found else None


def _has_device(name: str) -> bool:
    return os.path.exists(f"{DEVICE_FOLDER}/{name}")


def _speed(card: VisibleCard) -> tuple[int, int]:
    """An estimate of CUDA's default order, which puts the fastest card first."""
    known = cards.named(card.name) or card
    return known.capability, known.sms


def _listed_by_driver() -> list[VisibleCard]:
    """In bus order. This takes no library, where NVML takes tens of milliseconds to start."""
    found = []
    try:
        for bus in sorted(os.listdir(DRIVER_FOLDER)):
            with open(f"{DRIVER_FOLDER}/{bus}/information", errors="replace") as lines:
                parts = (line.partition(":") for line in lines)
                facts = {key: value.strip() for key, _, value in parts}
            # A container may see the entries of cards that it was not given.
            if _has_device(f"nvidia{facts['Device Minor']}"):
                found.append(VisibleCard(facts["Model"], facts["GPU UUID"]))
    except (OSError, KeyError):
        return []
    return found
