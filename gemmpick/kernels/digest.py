"""A digest of the code that decides a family's timings."""

import ast
import hashlib
import inspect
import textwrap
import threading
from collections.abc import Mapping
from enum import EnumType
from functools import cache, partial
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from gemmpick.core.dtypes import ITEM_BYTES

# Release 0.1.0 hashed less of the code. Kernels that have not changed since keep the digest that it
# gave them, which datasets, selectors and the names of timings folders hold. The tiled kernel keeps
# its digest although it now rounds TF32 inputs, because a new one would drop every dtype's timings.
_RELEASED_AS = {
    "14624d9bcb274b58": "e3b0c44298fc1c14",
    "dac53ac04f2dd1d5": "1a99687fe4466a08",
    "90b915de4b52b11c": "f3f30478517bdfb3",
    "aa3974a74d67a7da": "1b6d567e9ec54a2f",
    "4c2ceab4d22864ea": "652d3d7db5f44c23",
    "8346252b3cafb64e": "f52baeef48aa84ac",
    "cecb72e12d89e127": "3e575222337520a8",
    "bf608ea36f3b1152": "a7f36e186340d991",
    "3b9806fd70dc6073": "7c17a1384c585c8f",
    "be441dc3e28a59db": "db7f982f14ea0dbc",
    "6e89b0644c52e601": "79d489aced2a83fe",
    "3595d12669437581": "de7328b263ea15b6",
    "6e3ba3090d6f85e8": "363e49566375ad98",
}
_NOT_BEHAVIOUR = {"annotation", "returns", "type_comment", "type_params", "ctx", "kind"}
_parsing = threading.Lock()  # Python 3.11's parser can fail when two threads are in it


def code_digest(*roots: object) -> str:
    """Covers these functions and classes, and all that they reach in this package.

    Comments, docstrings, annotations, formatting and the list of instances do not count.
    """
    facts = _Reach(list(roots)).facts
    digest = hashlib.sha256("\n".join(sorted(facts)).encode()).hexdigest()[:16]
    return _RELEASED_AS.get(digest, digest)


class _Reach:
    """A member of a class or module is reached once any reached code names such an attribute."""

    def __init__(self, roots: list[object]) -> None:
        self.facts: set[str] = set()
        self._functions: set[FunctionType] = set()
        self._owners: set[type | ModuleType] = set()
        self._attributes = {"__init__", "__new__", "__post_init__", "__call__"}
        for root in roots:
            self._described(root)
        known = None
        while known != (known := (len(self._functions), len(self._owners))):
            for owner in list(self._owners):
                members = owner.__members__ if isinstance(owner, EnumType) else vars(owner)
                self._note(owner.__name__.rpartition(".")[2], members, self._attributes)

    def _note(self, user: str, scope: Mapping[str, Any], names: set[str] | frozenset[str]) -> None:
        for name in names & scope.keys():
            if (value := self._described(scope[name])) is not None:
                self.facts.add(f"{user}:{name}={value}")

    def _described(self, value: Any) -> str | None:
        """Data in full, and our own code by name. None for the rest, such as other libraries."""
        value = _unwrapped(value)
        if value is None or isinstance(value, int | float | str | bytes | range):
            return repr(value)
        if type(value).__name__ == "dtype":  # Triton's or torch's
            return str(value)
        if value is ITEM_BYTES:  # a new dtype changes no kernel
            return None
        if isinstance(value, partial):
            value = value.func, value.args, value.keywords
        if isinstance(value, Mapping):
            value = list(value.items())
        if isinstance(value, tuple | list | set | frozenset):
            parts = [str(self._described(each)) for each in value]
            return f"[{','.join(sorted(parts) if isinstance(value, set | frozenset) else parts)}]"
        if not (isinstance(value, FunctionType | type | ModuleType) and _is_ours(value)):
            return None
        if isinstance(value, FunctionType):
            self._follow(value)
            return value.__name__
        self._owners.add(value)
        fields = getattr(value, "_fields", ()), getattr(value, "_field_defaults", {})
        return f"{value.__name__.rpartition('.')[2]}{self._described(fields)}"

    def _follow(self, function: FunctionType) -> None:
        if function not in self._functions:
            self._functions.add(function)
            source = _source_of(function)
            self.facts.add(f"{function.__qualname__}:{source.outline}")
            self._attributes |= source.attributes
            cells = (cell.cell_contents for cell in function.__closure__ or ())
            enclosed = dict(zip(function.__code__.co_freevars, cells, strict=True))
            self._note(function.__qualname__, function.__globals__ | enclosed, source.names)


def _unwrapped(value: Any) -> Any:
    """What a method, a property, a cache, or Triton's kernel or constant holds."""
    if isinstance(value, type | ModuleType):
        return value
    if type(value).__name__ == "constexpr":
        return value.value
    holders = ("fn", "fget", "__func__", "__wrapped__")
    return next((_unwrapped(getattr(value, at)) for at in holders if hasattr(value, at)), value)


def _is_ours(code: FunctionType | type | ModuleType) -> bool:
    if isinstance(code, FunctionType) and code.__code__.co_filename.startswith("<"):
        return False  # generated, as a dataclass's methods are
    home = code.__name__ if isinstance(code, ModuleType) else code.__module__
    return home.startswith(__package__)


class _Source(NamedTuple):
    outline: str
    names: frozenset[str]
    attributes: frozenset[str]


@cache
def _source_of(function: FunctionType) -> _Source:
    outline, nodes = outline_of(textwrap.dedent(inspect.getsource(function)))
    return _Source(
        outline,
        frozenset(node.id for node in nodes if isinstance(node, ast.Name)),
        frozenset(node.attr for node in nodes if isinstance(node, ast.Attribute)),
    )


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
