"""Names for a user's kernel, configs and keys that are the same in every process."""

import ast
import hashlib
import inspect
import math
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum
from functools import partial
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
_ENCLOSING_FUNCTION = re.compile(r"[\w.]+<locals>\.")  # a class loses it on its way to a worker
_DECORATORS = re.compile(r"\A.*?^\s*(?=def\s)", re.DOTALL | re.MULTILINE)


def digest_of(texts: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(texts).encode()).hexdigest()[:16]


def innermost(kernel: Any) -> Any:
    """The jitted function under any autotuner and heuristics."""
    return kernel if inspect.isfunction(kernel.fn) else innermost(kernel.fn)


def kernel_digest(kernel: KernelInterface, configs: Iterable[triton.Config]) -> str:
    """That of the source, a hyphen, and that of the configs."""
    names = sorted(instance_of(config).name for config in configs)
    return f"{source_digest(kernel)}-{digest_of(names)}"


def source_digest(kernel: KernelInterface) -> str:
    """Covers the kernel, the kernels that it calls and the constants that they read.

    Triton's own `cache_key` changes when the kernel moves to another line of its file.
    """
    facts, seen, waiting = set(), set(), [kernel]
    while waiting:
        jitted = innermost(waiting.pop())
        if jitted.fn in seen or str(jitted.fn.__module__).partition(".")[0] == "triton":
            continue
        seen.add(jitted.fn)
        # `src` is what Triton compiles, even if the file has been edited since it was imported.
        source = getattr(jitted, "src", None) or textwrap.dedent(inspect.getsource(jitted.fn))
        outline, nodes = outline_of(_DECORATORS.sub("", source, count=1))
        facts.add(outline)
        for name, value in _references(nodes, jitted.fn):
            if isinstance(value, KernelInterface):
                waiting.append(value)
            elif isinstance(value, tl.constexpr):
                facts.add(f"{name}={plain_value(value)}")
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


def instance_of(config: triton.Config, **more: Param) -> Instance:
    given = config.all_kwargs() | ({"pre_hook": config.pre_hook} if config.pre_hook else {})
    settings = tuple((name, label_of(value)) for name, value in sorted((given | more).items()))
    return Instance(" ".join(f"{name}={value}" for name, value in settings), FAMILY, settings)


def configs_by_name(configs: Iterable[triton.Config]) -> dict[str, triton.Config]:
    return {instance.name: config for instance, config in configs_by_instance(configs).items()}


def configs_by_instance(configs: Iterable[triton.Config]) -> dict[Instance, triton.Config]:
    """Configs that differ only in what has no name, such as a hook's state, get a number."""
    found: dict[Instance, triton.Config] = {}
    for config in configs:
        instance, number = instance_of(config), 1
        while found.setdefault(instance, config) != config:
            number += 1
            instance = instance_of(config, namesake=number)
    return found


def label_of(value: Any) -> Param:
    """Describes any value without its address, which differs between processes."""
    if isinstance(value, partial):
        return label_of(value.func)
    if inspect.ismethod(value):
        return value.__name__
    if (plain := plain_value(value)) is not None:
        return plain
    text = repr(value)
    return type(value).__name__ if " at 0x" in text else _ENCLOSING_FUNCTION.sub("", text)


def key_of(names: Iterable[str], arguments: Mapping[str, Any]) -> Key | None:
    """None where a value, such as a tensor, means nothing to another process."""
    values = {name: plain_value(arguments.get(name, "default")) for name in names}
    values[DTYPES] = ",".join(
        f"{path}:{str(tensor.dtype).removeprefix('torch.')}"
        for name in sorted(arguments)
        for path, tensor in tensors_in(arguments[name], name)
    )
    return None if None in values.values() else Key.checked(values)


def tensors_in(argument: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """The tensors of an argument, which may be a tuple or a descriptor, each with its path."""
    if hasattr(argument, "data_ptr") and hasattr(argument, "dtype"):
        yield path, argument
    elif isinstance(argument, tuple | list):
        for position, item in enumerate(argument):
            yield from tensors_in(item, f"{path}.{position}")
    elif hasattr(argument, "block_shape") and hasattr(argument, "base"):
        yield from tensors_in(argument.base, path)


def plain_value(value: Any) -> Param | None:
    """The value as a number or text, or None if it has no such form."""
    if isinstance(value, tl.constexpr):
        return plain_value(value.value)
    if value is None or isinstance(value, str | Enum | tl.dtype | torch.dtype):
        return str(value)
    if isinstance(value, int | float):
        is_size = math.isfinite(value) and abs(value) <= MAX_KEY_VALUE
        return value + 0 if is_size else str(value)
    if isinstance(value, tuple | list):
        parts = list(map(plain_value, value))
        return None if None in parts else f"({','.join(map(str, parts))})"
    if isinstance(value, KernelInterface) or inspect.isfunction(value):
        return getattr(value, "__name__", None)
    return None
