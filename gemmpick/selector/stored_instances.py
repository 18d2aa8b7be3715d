"""How a selector file stores its instances: by column, with each different value written once."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from gemmpick.core.instance import Instance
from gemmpick.core.legality import Legality


def instances_to_json(instances: Sequence[Instance]) -> dict[str, Any]:
    names, families, settings, legalities = ([each[at] for each in instances] for at in range(4))
    kinds, bounds, capabilities, shared_bytes = zip(*legalities, strict=True)
    return {
        "name": names,
        "family": _column(families),
        "params": _column_of_lists(settings),
        "kinds": _column(kinds),
        "bounds": _column_of_lists(bounds),
        "capability": _column(capabilities),
        "shared_bytes": _column(shared_bytes),
    }


def instances_from_json(data: Any) -> tuple[Instance, ...]:
    """Raises KeyError, TypeError or ValueError on anything that was not written as above."""
    if isinstance(data, list):  # versions 1 and 2
        instances = tuple(map(Instance.from_json, data))
        for instance in instances:
            for setting in instance.settings:
                _setting(setting)
        return instances
    columns = (
        _read(data["kinds"], _kinds),
        _read(data["bounds"], _bound, of_lists=True),
        _read(data["capability"], int),
        _read(data["shared_bytes"], int),
        _read(data["family"], str),
        _read(data["params"], _setting, of_lists=True),
    )
    if any(len(column) != len(data["name"]) for column in columns):
        raise ValueError("the columns of its instances differ in length")
    legalities = map(Legality, *columns[:4])
    return tuple(map(Instance, map(str, data["name"]), *columns[4:], legalities))


def _column(values: Sequence[Any]) -> dict[str, Any]:
    column = _column_of_lists([values])
    return column | {"at": column["at"][0]}


def _column_of_lists(lists: Iterable[Sequence[Any]]) -> dict[str, Any]:
    seen: dict[str, tuple[int, Any]] = {}  # by `repr`, because 1, 1.0 and True are equal
    at = [[seen.setdefault(repr(x), (len(seen), x))[0] for x in own] for own in lists]
    return {"values": [value for _, value in seen.values()], "at": at}


def _read(
    column: Mapping[str, Any], checked: Callable[[Any], Any], of_lists: bool = False
) -> list[Any]:
    value_at, places = dict(enumerate(map(checked, column["values"]))).__getitem__, column["at"]
    try:
        return [tuple(map(value_at, x)) for x in places] if of_lists else [*map(value_at, places)]
    except KeyError:
        raise ValueError("an instance has a value that is not there") from None


def _kinds(kinds: Any) -> tuple[tuple[str, str], ...] | None:
    return None if kinds is None else tuple((str(layout), str(dtype)) for layout, dtype in kinds)


def _bound(bound: Any) -> tuple[str, int, int]:
    quantity, least, most = bound
    return str(quantity), int(least), int(most)


def _setting(setting: Any) -> tuple[str, Any]:
    name, value = setting
    if not (isinstance(value, int | str) or (type(value) is float and math.isfinite(value))):
        raise ValueError(f"the parameter {name!r} of an instance is {value!r:.200}")
    return str(name), value
