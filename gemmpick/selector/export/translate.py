"""Python to C, for the subset of Python that `gemmpick.selector.features` describes."""

import ast
import inspect
from collections.abc import Callable
from typing import NamedTuple

INT, FLOAT = "int64_t", "double"

_ARITHMETIC = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*"}
_INT_ONLY = {
    ast.FloorDiv: "gemmpick_floor_div({}, {})",
    ast.Mod: "gemmpick_floor_mod({}, {})",
    ast.BitAnd: "({} & {})",
    ast.BitOr: "({} | {})",
    ast.LShift: "({} << {})",
    ast.RShift: "({} >> {})",
}
_COMPARISONS = {
    ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!=",
}  # fmt: skip

# What translated code calls.
PRELUDE = """\
static inline int64_t gemmpick_floor_div(int64_t a, int64_t b) {
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

static inline int64_t gemmpick_floor_mod(int64_t a, int64_t b) {
    return a - gemmpick_floor_div(a, b) * b;
}

/* Keeps the compiler from fusing a product into a later sum, which would round differently. */
static inline double gemmpick_rounded(double product) {
    volatile double rounded = product;
    return rounded;
}
"""


class _Value(NamedTuple):
    code: str
    type: str


def c_function(function: Callable[..., tuple[float, ...]]) -> str:
    """`gemmpick_NAME`, which takes tuples as arrays and writes its result to a last argument."""
    definition = ast.parse(inspect.getsource(function)).body[0]
    assert isinstance(definition, ast.FunctionDef)
    return _Translator(definition).translation()


def _refusal(node: ast.AST, reason: str = "is outside the subset") -> SyntaxError:
    return SyntaxError(f"cannot translate to C: `{ast.unparse(node)}` {reason}")


def _annotated_as(annotation: ast.expr | None) -> str:
    return ast.unparse(annotation) if annotation else ""


class _Translator:
    """Names get the prefix `v_`, which keeps them clear of C's keywords and of users' macros."""

    def __init__(self, definition: ast.FunctionDef) -> None:
        self._definition = definition
        self._types: dict[str, str] = {}
        names = (node for node in ast.walk(definition) if isinstance(node, ast.Name))
        self._read = {name.id for name in names if isinstance(name.ctx, ast.Load)}

    def translation(self) -> str:
        definition = self._definition
        parameters = [self._parameter(argument) for argument in definition.args.args]
        result = INT if _annotated_as(definition.returns) == "tuple[int, ...]" else FLOAT
        signature = ", ".join([*parameters, f"{result} *result"])
        statements = definition.body[bool(ast.get_docstring(definition)) :]
        lines = [line for node in statements for line in self._statement(node, result)]
        lines += [f"(void)v_{a.arg};" for a in definition.args.args if a.arg not in self._read]
        body = "".join(f"    {line}\n" for line in lines)
        return f"static inline void gemmpick_{definition.name}({signature}) {{\n{body}}}\n"

    def _parameter(self, argument: ast.arg) -> str:
        if _annotated_as(argument.annotation) == "tuple[int, ...]":
            return f"const {INT} *v_{argument.arg}"
        if _annotated_as(argument.annotation) != "int":
            raise _refusal(argument)
        self._types[argument.arg] = INT
        return f"{INT} v_{argument.arg}"

    def _statement(self, node: ast.stmt, result: str) -> list[str]:
        match node:
            case ast.Assign([ast.Name(name)], expression):
                return self._assignment(node, name, self._value(expression))
            case ast.Assign([ast.Tuple(targets)], ast.Name(array)):
                names = [target.id for target in targets if isinstance(target, ast.Name)]
                if len(names) == len(targets):
                    items = [_Value(f"v_{array}[{i}]", INT) for i in range(len(names))]
                    pairs = zip(names, items, strict=True)
                    return [line for pair in pairs for line in self._assignment(node, *pair)]
            case ast.Return(ast.Tuple(expressions)) if node is self._definition.body[-1]:
                values = [self._value(expression) for expression in expressions]
                if result == FLOAT or all(value.type == INT for value in values):
                    return [f"result[{i}] = {_cast(v, result).code};" for i, v in enumerate(values)]
        raise _refusal(node)

    def _assignment(self, node: ast.stmt, name: str, value: _Value) -> list[str]:
        if name not in self._read:
            return []
        declaration = "" if name in self._types else f"{value.type} "
        if self._types.setdefault(name, value.type) != value.type:
            raise _refusal(node, f"changes the type of {name}")
        return [f"{declaration}v_{name} = {value.code};"]

    def _value(self, node: ast.expr) -> _Value:
        match node:
            case ast.Constant(int() | float() as number):
                return _literal(number)
            case ast.BinOp(ast.Constant(int() | float() as base), ast.Pow(), ast.Constant(int(e))):
                return _literal(base**e)
            case ast.Name(name) if name in self._types:
                return _Value(f"v_{name}", self._types[name])
            case ast.BinOp(left, _, right):
                return _binary(node, self._value(left), self._value(right))
            case ast.UnaryOp(ast.USub(), operand):
                value = self._value(operand)
                return _Value(f"(-{value.code})", value.type)
            case ast.UnaryOp(ast.Not(), operand):
                return _Value(f"({INT})!{self._test(operand)}", INT)
            case ast.Compare():
                return _Value(f"({INT}){self._comparison(node)}", INT)
            case ast.IfExp(test, body, otherwise):
                return self._choice(node, self._test(test), body, otherwise)
            case ast.BoolOp(operator, [first, *others]):
                rest = others[0] if len(others) == 1 else ast.BoolOp(operator, others)
                sides = (first, rest) if isinstance(operator, ast.Or) else (rest, first)
                return self._choice(node, self._test(first), *sides)
            case ast.Call(ast.Name("int" | "float" as name), [argument], []):
                return _cast(self._value(argument), INT if name == "int" else FLOAT)
            case ast.Call(ast.Name("min" | "max" as name), [first, second], []):
                beats = ast.Compare(second, [ast.Lt() if name == "min" else ast.Gt()], [first])
                return self._choice(node, self._test(beats), second, first)
        raise _refusal(node)

    def _test(self, node: ast.expr) -> str:
        if isinstance(node, ast.Compare):
            return self._comparison(node)
        return f"({self._value(node).code} != 0)"

    def _comparison(self, node: ast.Compare) -> str:
        symbol = _COMPARISONS.get(type(node.ops[0]))
        if len(node.ops) > 1 or not symbol:
            raise _refusal(node)
        left, right = _alike(self._value(node.left), self._value(node.comparators[0]))
        return f"({left.code} {symbol} {right.code})"

    def _choice(self, node: ast.expr, test: str, body: ast.expr, otherwise: ast.expr) -> _Value:
        first, second = self._value(body), self._value(otherwise)
        if first.type != second.type:
            raise _refusal(node, "chooses between an int and a float")
        return _Value(f"({test} ? {first.code} : {second.code})", first.type)


def _literal(number: float) -> _Value:
    if isinstance(number, int):
        return _Value(f"INT64_C({number:d})", INT)
    return _Value(repr(number), FLOAT)


def _cast(value: _Value, target: str) -> _Value:
    return value if value.type == target else _Value(f"({target}){value.code}", target)


def _alike(left: _Value, right: _Value) -> tuple[_Value, _Value]:
    common = FLOAT if FLOAT in (left.type, right.type) else INT
    return _cast(left, common), _cast(right, common)


def _binary(node: ast.BinOp, left: _Value, right: _Value) -> _Value:
    operator = type(node.op)
    left, right = _alike(left, right)
    if operator is ast.Div:
        return _Value(f"({_cast(left, FLOAT).code} / {_cast(right, FLOAT).code})", FLOAT)
    if operator in _ARITHMETIC:
        rounding = "gemmpick_rounded" if operator is ast.Mult and left.type == FLOAT else ""
        return _Value(f"{rounding}({left.code} {_ARITHMETIC[operator]} {right.code})", left.type)
    if operator in _INT_ONLY and left.type == INT:
        return _Value(_INT_ONLY[operator].format(left.code, right.code), INT)
    raise _refusal(node)
