"""Names for a user's kernel, configs and keys that are the same in every process."""

import ast
import hashlib
import inspect
import math
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum
from types import ModuleType
from typing import Any

import torch
import triton
import triton.language as tl
from triton.runtime.jit import KernelInterface

from gemmpick.core.instance import Instance
from gemmpick.core.key import MAX_KEY_VALUE, Key, Param
from gemmpick.kernels.digest import outline_of

FAMILY = "config"
DTYPES = "tensor_dtypes"  # the part of a key that Triton adds to the named arguments


def digest_of(texts: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(texts).encode()).hexdigest()[:16]


def source_digest(kernel: KernelInterface) -> str:
    """Covers the kernel, the kernels that it calls and the constants that they read.

    Triton's own `cache_key` changes when the kernel moves to another line of its file.
    """
    facts, seen, waiting = set(), set(), [kernel]
    while waiting:
        jitted = waiting.pop()
        while not inspect.isfunction(jitted.fn):
            jitted = jitted.fn
        if jitted.fn in seen or jitted.fn.__module__.partition(".")[0] == "triton":
            continue
        seen.add(jitted.fn)
        # `src` is what Triton compiles, even if the file has been edited since it was imported.
        source = getattr(jitted, "src", None) or textwrap.dedent(inspect.getsource(jitted.fn))
        outline, nodes = outline_of(source[source.index(f"def {jitted.fn.__name__}") :])
        facts.add(outline)
        for name, value in _references(nodes, jitted.fn):
            if isinstance(value, KernelInterface):
                waiting.append(value)
            elif isinstance(value, tl.constexpr):
                facts.add(f"{name}={_plain(value)}")
    return digest_of(sorted(facts))


def _references(nodes: Sequence[ast.AST], function: Any) -> Iterator[tuple[str, Any]]:
    scope = function.__globals__ | dict(inspect.getclosurevars(function).nonlocals)

    def resolved(node: ast.AST) -> Any:
        if isinstance(node, ast.Attribute) and isinstance(home := resolved(node.value), ModuleType):
            return vars(home).get(node.attr)
        is_global = isinstance(node, ast.Name) and node.id not in function.__code__.co_varnames
        return scope.get(ast.unparse(node)) if is_global else None

    named = (node for node in nodes if isinstance(node, ast.Name | ast.Attribute))
    return ((ast.unparse(node), resolved(node)) for node in named)


def instance_of(config: triton.Config) -> Instance:
    given = config.all_kwargs() | ({"pre_hook": config.pre_hook} if config.pre_hook else {})
    settings = tuple(
        (name, repr(value) if (plain := _plain(value)) is None else plain)
        for name, value in sorted(given.items())
    )
    return Instance(" ".join(f"{name}={value}" for name, value in settings), FAMILY, settings)


def key_of(names: Iterable[str], arguments: Mapping[str, Any]) -> Key | None:
    """None where a value, such as a tensor, means nothing to another process."""
    values = {name: _plain(arguments[name]) if name in arguments else "default" for name in names}
    values[DTYPES] = ",".join(
        f"{name}:{str(value.dtype).removeprefix('torch.')}"
        for name, value in sorted(arguments.items())
        if hasattr(value, "data_ptr") and hasattr(value, "dtype")
    )
    return None if None in values.values() else Key.checked(values)


def _plain(value: Any) -> Param | None:
    if isinstance(value, tl.constexpr):
        return _plain(value.value)
    if value is None or isinstance(value, str | Enum | tl.dtype | torch.dtype):
        return str(value)
    if isinstance(value, int | float):
        is_size = math.isfinite(value) and abs(value) <= MAX_KEY_VALUE
        return value + 0 if is_size else str(value)
    if isinstance(value, tuple | list):
        parts = list(map(_plain, value))
        return None if None in parts else f"({','.join(map(str, parts))})"
    if isinstance(value, KernelInterface) or inspect.isfunction(value):
        return getattr(value, "__name__", None)
    return None
