"""Sending a user's functions to a worker, with the Triton kernels that they call."""

import functools
import inspect
import io
import linecache
import pkgutil
import sys
from collections.abc import Iterable
from typing import Any

import cloudpickle
from triton.runtime.interpreter import InterpretedFunction
from triton.runtime.jit import JITCallable, JITFunction

from gemmpick.core.errors import InputError

_CACHED: Any = type(functools.cache(len))
_JIT_OPTIONS = ("do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")


def pickled(functions: Iterable[Any]) -> bytes:
    """As a tuple. Their modules go by value: a worker must not run the user's script again."""
    functions = tuple(functions)
    homes = {each.__module__ for each in functions if inspect.isfunction(each)}
    added = homes.intersection(sys.modules) - cloudpickle.list_registry_pickle_by_value()
    for name in added:
        cloudpickle.register_pickle_by_value(sys.modules[name])
    try:
        _Pickler(stream := io.BytesIO()).dump(functions)
    except Exception as error:  # whatever an object's own pickling raises
        raise InputError(
            f"learn sends its functions to another process, and cannot send all that they use "
            f"({error}): make that inside the function"
        ) from error
    finally:
        for name in added:
            cloudpickle.unregister_pickle_by_value(sys.modules[name])
    return stream.getvalue()


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """A kernel holds locks and binaries, so it is made again from its function."""
        if isinstance(value, _CACHED) and not _is_importable(value):
            return _cached, (value.__wrapped__, value.cache_parameters())
        if not isinstance(value, JITCallable | InterpretedFunction):
            return super().reducer_override(value)
        function = value.fn
        if function.__module__.partition(".")[0] == "triton":
            return pkgutil.resolve_name, (f"{function.__module__}:{function.__qualname__}",)
        options = value.kwargs if isinstance(value, InterpretedFunction) else {}
        if isinstance(value, JITFunction):
            options = {name: getattr(value, name) for name in _JIT_OPTIONS}
        lines = linecache.getlines(function.__code__.co_filename)
        return _kernel, (type(value), function, options, lines)


def _is_importable(function: Any) -> bool:
    home = function.__module__
    goes_by_value = home in ("__main__", *cloudpickle.list_registry_pickle_by_value())
    return not goes_by_value and getattr(sys.modules.get(home), function.__name__, None) is function


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _kernel(kind: type, function: Any, options: dict[str, Any], lines: list[str]) -> Any:
    path = function.__code__.co_filename
    linecache.cache[path] = 0, None, lines, path  # Triton reads the source; a notebook has no file
    return kind(function, **options)
