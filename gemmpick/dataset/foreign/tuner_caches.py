"""The JSON caches of Kernel Tuner, which has every timing, and triton-dejavu, which has winners."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from gemmpick.core.errors import InputError
from gemmpick.core.key import Key
from gemmpick.dataset.foreign.cards import TimedCard
from gemmpick.dataset.foreign.timings import TimingsBuilder
from gemmpick.dataset.records import Outcome
from gemmpick.workloads.key_table import parameter_value
from gemmpick.workloads.text import Line

_MARK = re.compile(rb'\s*\{.*?"(tune_params_keys|total_bench_time_s)"\s*:', re.DOTALL)
_CANNOT_RUN = ("InvalidConfig", "CompilationFailedConfig")
_TUPLE_ITEM = re.compile(r"'([^']*)'|([^(),\s][^(),]*)")
_SETTING = re.compile(r"\b(\w++): (.*?)(?=, \w++: |$)", re.DOTALL)


def is_cache(head: bytes) -> bool:
    return bool(_MARK.match(head))


def read_cache(lines: Iterator[Line], timings: TimingsBuilder) -> None:
    try:
        data = _parsed("".join(line for _, line in lines).rstrip())
        if not data["cache"]:
            raise InputError("the cache has no timings")
        (_kernel_tuner if "tune_params_keys" in data else _dejavu)(data, timings)
    except InputError:
        raise
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise InputError(f"not a whole cache of Kernel Tuner or triton-dejavu: {cause}") from None


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError:  # Kernel Tuner closes the file's two objects when its run ends
        return json.loads(text.removesuffix(",") + "}}")


def _kernel_tuner(data: Mapping[str, Any], timings: TimingsBuilder) -> None:
    """A cache has one problem, with up to three sizes."""
    size, card = data["problem_size"], TimedCard(str(data["device_name"]))
    if timings.card not in (None, card):
        return
    sides = size if isinstance(size, list) else [size]
    if not all(isinstance(side, int) for side in sides):
        raise InputError(f"its problem_size is {size!r:.60}: write the sizes there as numbers")
    names = ("size_x", "size_y", "size_z")[: len(sides)]
    named = dict(zip(names, sides, strict=True)) | {"kernel": data["kernel_name"]}
    problem = timings.problem(Key.checked(named))
    parameters = dict.fromkeys(data["tune_params_keys"])
    for entry in data["cache"].values():
        kernel = _kernel({name: entry[name] for name in parameters}, timings)
        # Older versions put an error in place of the objective.
        error = entry.get("__error__") or entry.get(data.get("objective", "time"))
        time_ms = entry.get("time")
        if isinstance(error, str) or not isinstance(time_ms, int | float):
            outcome = Outcome.INFEASIBLE if error in _CANNOT_RUN else Outcome.CRASHED
            timings.add(problem, kernel, math.nan, outcome)
        else:
            timings.add(problem, kernel, 1000 * time_ms)
        timings.cards[card] += 1


def _dejavu(data: Mapping[str, Any], timings: TimingsBuilder) -> None:
    """A key is a tuple, as text: the named arguments, and then the tensors' dtypes."""
    names = data["keys"]
    for key, config in data["cache"].items():
        values = [quoted or bare for quoted, bare in _TUPLE_ITEM.findall(key)]
        named = dict(zip(names, map(parameter_value, values[: len(names)]), strict=True))
        named["tensor_dtypes"] = ",".join(values[len(names) :]).replace("torch.", "")
        settings = {name: value for name, value in _SETTING.findall(config) if value != "None"}
        if not settings:
            raise InputError(f"the config {config!r:.60} is not a list of `name: value`")
        times = data["timings"][key]
        time_ms = (times["values"] if isinstance(times, dict) else times)[0]
        problem = timings.problem(Key.checked(named))
        timings.add_winner(problem, _kernel(settings, timings), 1000 * float(time_ms))


def _kernel(settings: Mapping[str, object], timings: TimingsBuilder) -> int:
    params = {name: parameter_value(str(value).strip()) for name, value in settings.items()}
    return timings.kernel(" ".join(f"{name}={value}" for name, value in params.items()), params)
