"""A digest of what decides a family's timings: the launches that it plans, and their device code.

Host code counts only through the plans that it makes. The names of functions and variables do not
count, so code can be moved and renamed, and users keep their timings.
"""

import ast
import hashlib
import inspect
import textwrap
import threading
from collections.abc import Iterable, Mapping
from functools import cache, partial
from types import FunctionType
from typing import Any

_NOT_BEHAVIOUR = {"annotation", "returns", "type_comment", "type_params", "ctx", "kind"}
_NAME_FIELDS = {ast.Name: "id", ast.arg: "arg", ast.FunctionDef: "name"}
_parsing = threading.Lock()  # Python 3.11's parser can fail when two threads are in it


def digest_of(essentials: Iterable[object]) -> str:
    """Takes what `Plan.essentials` gives, for each of some plans."""
    functions: dict[FunctionType, str] = {}

    def described(value: Any, foreign_name: str = "") -> str:
        value = _unwrapped(value)
        if value is None or isinstance(value, int | float | str) or type(value).__name__ == "dtype":
            return str(value)
        if isinstance(value, partial):
            value = value.func, value.args, value.keywords
        if isinstance(value, Mapping):
            value = sorted(value.items())
        if isinstance(value, tuple | list):
            return f"[{','.join(map(described, value))}]"
        if not (isinstance(value, FunctionType) and value.__module__.startswith(__package__)):
            # As our code names it, since Triton renames its functions between releases.
            return foreign_name or value.__name__
        if value not in functions:
            outline, global_names = _without_names(value)
            reached = [described(value.__globals__.get(x, ...), x) for x in global_names]
            functions[value] = _hashed([outline, *reached])
        return functions[value]

    return _hashed(map(described, essentials))


def _hashed(texts: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(texts).encode()).hexdigest()[:16]


def _unwrapped(value: Any) -> Any:
    """What Triton's constant or kernel, or a cache, holds."""
    if type(value).__name__ == "constexpr":
        return value.value
    return getattr(value, "fn", None) or getattr(value, "__wrapped__", value)


@cache
def _without_names(function: FunctionType) -> tuple[str, list[str]]:
    """Its outline with a number for each name, and the names that it does not define itself.

    Another module's code counts only where it is imported by its own name, not as `module.name`.
    """
    _, nodes = outline_of(textwrap.dedent(inspect.getsource(function)))
    numbers: dict[str, int] = {}
    defined = set()
    for node in nodes:
        if field := _NAME_FIELDS.get(type(node)):
            name = getattr(node, field)
            setattr(node, field, numbers.setdefault(name, len(numbers)))
            if not (isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)):
                defined.add(name)
    return _outline(nodes[0], []), [name for name in numbers if name not in defined]


def outline_of(source: str) -> tuple[str, list[ast.AST]]:
    """What decides the behaviour of `source`, as text and as nodes."""
    with _parsing:
        tree = ast.parse(source)
    nodes: list[ast.AST] = []
    return _outline(tree, nodes), nodes


def _outline(node: object, nodes: list[ast.AST]) -> str:
    """Like `ast.dump`, but the same under every Python. Gathers the nodes that count."""
    if isinstance(node, list):
        return "[" + ",".join(_outline(x, nodes) for x in node if not _is_docstring(x)) + "]"
    if not isinstance(node, ast.AST):
        return repr(node)
    nodes.append(node)
    fields = (value for field, value in ast.iter_fields(node) if field not in _NOT_BEHAVIOUR)
    return f"{type(node).__name__}({','.join(_outline(value, nodes) for value in fields)})"


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
