"""Reading a kernel's source under one config, to count what a program of it does.

None of the kernel's code is run. Each branch that the constants allow is read, and the body of a
loop once. An expression that is not understood counts as an unknown scalar.
"""

import ast
import builtins
import inspect
import math
import textwrap
from collections import ChainMap
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import triton.language as tl
from triton.runtime.jit import KernelInterface

from gemmpick.autotuning.identity import innermost
from gemmpick.autotuning.untimed.language import TritonLanguage
from gemmpick.autotuning.untimed.tiles import Element, TileValue, as_tile, typical
from gemmpick.autotuning.untimed.work import ProgramWork

_UNKNOWN_TRIPS = 16
_DEEPEST_CALL = 8
_MOST_CALLS = 2000  # so that a function that calls itself ends the walk
_NOT_UNDERSTOOD = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


class _Function(NamedTuple):
    """One of Triton's or Python's, known by its name. A method has its tile in `bound`."""

    name: str
    bound: tuple[TileValue, ...] = ()


def work_of(kernel: Any, arguments: Mapping[str, Any], grid: Sequence[Any]) -> dict[str, float]:
    """An argument is a constant or a `TileValue`."""
    work = ProgramWork()
    # A worse order is better than an error in a kernel that Triton can compile.
    with suppress(OSError, RecursionError, SyntaxError, *_NOT_UNDERSTOOD):
        _Walk(innermost(kernel), work, TritonLanguage(work, grid), []).run([], arguments)
    return work.counts()


@lru_cache(256)
def _definition(function: FunctionType, source: str | None) -> ast.FunctionDef:
    tree = ast.parse(source or textwrap.dedent(inspect.getsource(function)))
    return next(node for node in tree.body if isinstance(node, ast.FunctionDef))


class _Walk:
    """Through one call of a jitted function. `calls` has an item for each that the walk made."""

    def __init__(
        self,
        jitted: Any,
        work: ProgramWork,
        language: TritonLanguage,
        calls: list[int],
        depth: int = 0,
    ) -> None:
        function = jitted.fn
        self._definition = _definition(function, getattr(jitted, "src", None))
        self._work, self._language, self._calls, self._depth = work, language, calls, depth
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        enclosing = {name: cell.cell_contents for name, cell in cells}
        self._outer = ChainMap(enclosing, function.__globals__, vars(builtins))
        self._variables: dict[str, Any] = {}
        self._result: Any = None

    def run(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        signature = self._definition.args
        names = [each.arg for each in signature.args]
        defaults = zip(reversed(names), reversed(signature.defaults), strict=False)
        self._variables = {name: self._value(node) for name, node in defaults}
        self._variables |= dict(zip(names, args, strict=False)) | dict(keywords)
        self._block(self._definition.body)
        return self._result

    def _block(self, statements: Sequence[ast.stmt]) -> bool:
        """Whether it surely returns."""
        return any(map(self._statement, statements))

    def _statement(self, node: ast.stmt) -> bool:
        match node:
            case ast.Assign(targets, value):
                result = self._value(value)
                for target in targets:
                    self._assign(target, result)
            case ast.AnnAssign(target, _, ast.expr() as value):
                self._assign(target, self._value(value))
            case ast.AugAssign(target, operator, value):
                self._assign(target, self._value(ast.BinOp(target, operator, value)))
            case ast.Expr(value):
                self._value(value)
            case ast.Return(returned):
                self._result = returned and self._value(returned)
                return True
            case ast.If(test, body, orelse):
                if not isinstance(condition := self._value(test), TileValue):
                    return self._block(body if condition else orelse)
                with self._work.repeated(0.5 if orelse else 1):
                    return all([self._block(body), self._block(orelse)])
            case ast.For():
                self._loop(node)
            case ast.While(_, body):
                with self._work.loop(_UNKNOWN_TRIPS, is_unrolled=False):
                    self._block(body)
            case ast.With(_, body):
                return self._block(body)
        return False

    def _loop(self, node: ast.For) -> None:
        given = node.iter.args[:3] if isinstance(node.iter, ast.Call) else []
        values = [self._value(each) for each in given]
        bounds: list[Any] = list(map(typical, values))
        trips, middle = _UNKNOWN_TRIPS, None
        if bounds and all(each is not None and math.isfinite(each) for each in bounds):
            start, stop, step = ([0, *bounds, 1] if len(bounds) == 1 else [*bounds, 1])[:3]
            trips = max(math.ceil((stop - start) / (step or 1)), 0)
            middle = start + trips // 2 * step
        if not trips and not any(isinstance(each, TileValue) for each in values):
            return
        self._assign(node.target, TileValue(typical=middle))
        with self._work.loop(max(trips, 1), "static_range" in ast.unparse(node.iter)):
            self._block(node.body)

    def _assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            self._variables[target.id] = value
        elif isinstance(target, ast.Tuple | ast.List):
            is_whole = isinstance(value, tuple) and len(value) == len(target.elts)
            for at, each in enumerate(target.elts):
                self._assign(each, value[at] if is_whole else as_tile(value))

    def _value(self, node: ast.expr) -> Any:
        try:
            return self._evaluated(node)
        except _NOT_UNDERSTOOD:
            return TileValue()

    def _evaluated(self, node: ast.expr) -> Any:
        match node:
            case ast.Name(name):
                own = self._variables
                return own[name] if name in own else _from_outside(self._outer[name], name)
            case ast.Constant(constant):
                return constant
            case ast.BinOp(left, operator, right):
                return self._language.binary(type(operator), self._value(left), self._value(right))
            case ast.Call():
                return self._called(node)
            case ast.Attribute(owner, name):
                return self._attribute(self._value(owner), name)
            case ast.Tuple(items) | ast.List(items):
                return tuple(map(self._value, items))
            case ast.Subscript(owner, index):
                whole, at = self._value(owner), self._value(index)
                if isinstance(whole, tuple):
                    return whole[at]
                return self._language.indexed(as_tile(whole), at)
            case ast.Compare(left, [comparison], [right]):
                sides = self._value(left), self._value(right)
                return self._language.binary(type(comparison), *sides)
            case ast.BoolOp(connective, operands):
                return self._connected(operands, decisive=isinstance(connective, ast.Or))
            case ast.UnaryOp(ast.Not(), operand):
                return value if isinstance(value := self._value(operand), TileValue) else not value
            case ast.UnaryOp(ast.USub(), operand):
                return self._language.binary(ast.Sub, 0, self._value(operand))
            case ast.UnaryOp(_, operand):
                return self._value(operand)
            case ast.IfExp(test, body, orelse):
                return self._value(body if self._value(test) else orelse)
        return TileValue()

    def _connected(self, operands: Sequence[ast.expr], decisive: bool) -> Any:
        unknown = []
        for value in map(self._value, operands):
            if isinstance(value, TileValue):
                unknown.append(value)
            elif bool(value) == decisive:
                return value
        return self._language.elementwise(*unknown) if unknown else not decisive

    def _attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, ModuleType):
            return _from_outside(vars(owner)[name], name)
        if isinstance(owner, Element):
            return owner.pointee() if name in ("element_ty", "scalar") else TileValue()
        if not isinstance(owner, TileValue):
            return _Function(name, (as_tile(owner),)) if name == "to" else owner
        if name == "T":
            return self._language.tl_trans(owner)
        known = {"dtype": owner.element, "type": owner.element, "shape": owner.shape}
        return known.get(name, _Function(name, (owner,)))

    def _called(self, node: ast.Call) -> Any:
        function, args = self._value(node.func), list(map(self._value, node.args))
        keywords = {each.arg: self._value(each.value) for each in node.keywords if each.arg}
        if isinstance(function, _Function):
            is_pythons = isinstance(node.func, ast.Name) and function.name in ("min", "max")
            name = function.name + "imum" * is_pythons
            return self._language.call(name, [*function.bound, *args], keywords)
        may_enter = self._depth < _DEEPEST_CALL and len(self._calls) < _MOST_CALLS
        if not (isinstance(function, KernelInterface) and may_enter):
            return self._language.elementwise(*args)
        self._calls.append(self._depth)
        inner = _Walk(innermost(function), self._work, self._language, self._calls, self._depth + 1)
        return inner.run(args, keywords)


def _from_outside(value: Any, name: str) -> Any:
    """A global, or what a module has under this name."""
    if isinstance(value, tl.constexpr):
        value = value.value
    if isinstance(value, tl.dtype):
        return Element.named(value.name)
    if value is None or isinstance(value, int | float | str | tuple | ModuleType):
        return value
    if isinstance(value, KernelInterface):
        function = innermost(value).fn
        is_tritons = str(function.__module__).partition(".")[0] == "triton"
        return _Function(function.__name__) if is_tritons else value
    own_name = getattr(value, "__name__", "")
    return _Function(own_name if own_name.isidentifier() else name)
