"""The card that a row of timings names, and the choice among several."""

from collections.abc import Collection
from typing import NamedTuple

from gemmpick.core.errors import InputError
from gemmpick.workloads.spreadsheet import Row

COLUMNS = ("gfx", "gpu", "cu_num")

# aiter's tables give the architecture and the compute units, and no product name.
_AMD_CARDS = {
    "mi300x": ("gfx942", 304),
    "mi308x": ("gfx942", 80),
    "mi325x": ("gfx942", 304),
    "mi350x": ("gfx950", 256),
    "mi355x": ("gfx950", 256),
}


class TimedCard(NamedTuple):
    name: str = ""
    sms: int = 0

    def __str__(self) -> str:
        options = [f"--gpu {self.name!r}"] * bool(self.name)
        return " ".join(options + [f"--sms {self.sms}"] * bool(self.sms))


def card_of(row: Row) -> TimedCard | None:
    name = row.text("gfx") or row.text("gpu")
    # A number under `gpu` is a device's index.
    card = TimedCard("" if name.isdecimal() else name, row.integer("cu_num", 0, least=0))
    return card if any(card) else None


def choose_card(cards: Collection[TimedCard], gpu: str | None, sms: int | None) -> TimedCard:
    """The one card that the user's name and count of SMs fit."""
    name = (gpu or "").lower()
    name, usual_sms = _AMD_CARDS.get(name.rpartition(" ")[2], (name, 0))
    sms = sms or usual_sms
    named = [card for card in cards if name == card.name.lower()]
    named = named or [card for card in cards if name and name in card.name.lower().split()]
    fitting = [card for card in named or cards if not sms or card.sms in (0, sms)]
    if len(fitting) != 1:
        raise InputError(
            f"the timings come from {len(cards)} cards, and a selector is for one. "
            f"Choose with {', or '.join(map(str, list(cards)[:10]))}"
        )
    return fitting[0]
