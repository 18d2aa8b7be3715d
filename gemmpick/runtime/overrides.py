"""Changes to process-wide values, each of which lasts for good or until its `with` block ends.

Blocks can overlap, on threads or in asyncio tasks. So a block does not put back the values that it
found: it withdraws its own change, and the latest of those that remain takes effect.
"""

import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from gemmpick.runtime import hook

Values = dict[Any, Any]


@dataclass(eq=False)
class _Change:
    values: Values
    made_in: "_Change | None"  # the block that was open, whose end also undoes a plain call
    block: "weakref.ref[_Block] | None" = None
    is_entered: bool = False

    @property
    def stays_plain(self) -> bool:
        """Whether nothing can enter its block any more."""
        return not self.is_entered and not (self.block and self.block())


class Overrides:
    """Calls `apply` with the values in effect, each time that they may have changed."""

    def __init__(self, apply: Callable[[Values], None]) -> None:
        self._apply = apply
        self._changes: list[_Change] = []
        self._open_block: ContextVar[_Change | None] = ContextVar("open block", default=None)

    def add(self, values: Values) -> AbstractContextManager[object]:
        """They take effect at once, whether or not the result is entered."""
        change = _Change(values, self._open_block.get())
        block = _Block(self, change)
        change.block = weakref.ref(block)
        with hook.lock:
            self._adopt([*_merged(self._changes), change])
        return block

    def clear(self) -> None:
        with hook.lock:
            self._adopt([])

    def _enter(self, change: _Change) -> None:
        change.is_entered, change.made_in = True, self._open_block.get()
        self._open_block.set(change)

    def _leave(self, change: _Change) -> None:
        if self._open_block.get() is change:
            self._open_block.set(change.made_in)
        with hook.lock:
            others = [each for each in self._changes if each is not change]
            self._adopt([each for each in others if each.is_entered or each.made_in is not change])

    def _adopt(self, changes: list[_Change]) -> None:
        self._changes = changes
        self._apply({name: value for each in changes for name, value in each.values.items()})


@dataclass(eq=False)
class _Block(AbstractContextManager[object]):
    overrides: Overrides
    change: _Change

    def __enter__(self) -> object:
        self.overrides._enter(self.change)
        return self

    def __exit__(self, *_: object) -> None:
        self.overrides._leave(self.change)


def _merged(changes: list[_Change]) -> list[_Change]:
    """Neighbours that end together become one, so that repeated calls hold no more memory."""
    merged = changes[:1]
    for change in changes[1:]:
        last = merged[-1]
        if last.stays_plain and change.stays_plain and last.made_in is change.made_in:
            merged[-1] = _Change(last.values | change.values, last.made_in)
        else:
            merged.append(change)
    return merged
