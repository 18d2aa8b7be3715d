"""A digest of the code that decides a family's timings."""

import ast
import hashlib
import inspect
import textwrap
import threading
from collections.abc import Callable
from typing import Any

_NOT_BEHAVIOUR = {"annotation", "returns", "type_comment", "type_params", "ctx", "kind"}
_parsing = threading.Lock()  # Python 3.11's parser can fail when two threads are in it


def code_digest(plan: Callable[..., Any] | None) -> str:
    """Covers `plan` and all that it reaches in this package, the Triton kernels included.

    Comments, docstrings, annotations, formatting and the list of instances do not count.
    """
    outlines: dict[str, str] = {}
    pending = [plan] if plan else []
    while pending:
        reached = pending.pop()
        if (name := f"{reached.__module__}.{reached.__qualname__}") in outlines:
            continue
        with _parsing:
            tree = ast.parse(textwrap.dedent(inspect.getsource(reached)))
        names: set[str] = set()
        outlines[name] = _outline(tree, names)
        scope = getattr(reached, "__globals__", {})
        for used in names & scope.keys():
            value = getattr(scope[used], "fn", scope[used])  # a kernel's own function
            if isinstance(value, int | float | str | tuple):
                outlines[f"{name}:{used}"] = repr(value)
            elif inspect.isfunction(value) and value.__module__.startswith(__package__):
                pending.append(value)
    return hashlib.sha256("\n".join(sorted(outlines.values())).encode()).hexdigest()[:16]


def _outline(node: object, names: set[str]) -> str:
    """Like `ast.dump`, but the same under every Python. Gathers the names that are used."""
    if isinstance(node, list):
        return "[" + ",".join(_outline(x, names) for x in node if not _is_docstring(x)) + "]"
    if not isinstance(node, ast.AST):
        return repr(node)
    if isinstance(node, ast.Name):
        names.add(node.id)
    fields = (value for field, value in ast.iter_fields(node) if field not in _NOT_BEHAVIOUR)
    return f"{type(node).__name__}({','.join(_outline(value, names) for value in fields)})"


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
