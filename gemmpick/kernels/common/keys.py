"""Checking the values that a user gives for an operation's key."""

import operator
from collections.abc import Collection, Mapping
from typing import Any

from gemmpick.core.errors import InputError
from gemmpick.core.problem import MAX_SIZE


def checked_values(
    operation: str,
    named: Mapping[str, Any],
    sizes: Collection[str],
    choices: Mapping[str, Collection[str]],
    **others: Any,
) -> dict[str, Any]:
    """`choices` has the words of each category, the default first. `others` are only defaults."""
    defaults = {name: next(iter(words)) for name, words in choices.items()}
    given = {"operation": operation, **others, **defaults, **named}
    if unknown := given.keys() - {"operation", *sizes, *choices, *others}:
        known = ", ".join((*sizes, *choices, *others))
        raise InputError(f"{operation} has no key {min(unknown)!r}: its keys are {known}")
    for name in sizes:
        if name not in given:
            raise InputError(f"{operation} needs the key {name}")
        if not _is_size(given[name]):
            raise InputError(f"{name} must be a whole number from 0 to 2**40, not {given[name]!r}")
    for name, words in {"operation": (operation,), **choices}.items():
        given[name] = str(given[name]).removeprefix("torch.")
        if given[name] not in words:
            raise InputError(f"{name} must be {' or '.join(words)}, not {given[name]!r}")
    return given


def _is_size(value: Any) -> bool:
    try:
        whole = int(value) if isinstance(value, float) and value.is_integer() else value
        return 0 <= operator.index(whole) <= MAX_SIZE
    except TypeError:
        return False
