"""Python to C, for the subset of Python that `gemmpick.selector.features` describes."""

import ast
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

INT, FLOAT, INTS = "int64_t", "double", "const int64_t *"

_PARAMETERS = {"int": INT, "float": FLOAT, "tuple[int, ...]": INTS}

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
    return a / b - ((a % b != 0) & ((a < 0) != (b < 0))); /* && would be a branch */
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


def c_function(function: Callable[..., object]) -> str:
    """`gemmpick_NAME`, which takes tuples as arrays, and writes a tuple to a last argument."""
    return _Translator(_definition(function), function.__globals__).translation()


def _definition(function: Callable[..., object]) -> ast.FunctionDef:
    definition = ast.parse(inspect.getsource(function)).body[0]
    assert isinstance(definition, ast.FunctionDef)
    return definition


def _refusal(node: ast.AST, reason: str = "is outside the subset") -> SyntaxError:
    return SyntaxError(f"cannot translate to C: `{ast.unparse(node)}` {reason}")


def _annotated_as(annotation: ast.expr | None) -> str:
    return ast.unparse(annotation) if annotation else ""


def _parameter_type(argument: ast.arg) -> str:
    if (annotation := _annotated_as(argument.annotation)) not in _PARAMETERS:
        raise _refusal(argument)
    return _PARAMETERS[annotation]


def _returns_a_float(definition: ast.FunctionDef) -> bool:
    return _annotated_as(definition.returns) == "float"


class _Translator:
    """Names get the prefix `v_`, which keeps them clear of C's keywords and of users' macros."""

    def __init__(self, definition: ast.FunctionDef, module: Mapping[str, Any]) -> None:
        self._definition, self._module = definition, module
        self._types = {each.arg: _parameter_type(each) for each in definition.args.args}
        names = (node for node in ast.walk(definition) if isinstance(node, ast.Name))
        self._read = {name.id for name in names if isinstance(name.ctx, ast.Load)}

    def translation(self) -> str:
        definition = self._definition
        parameters = [f"{kind} v_{name}".replace("* ", "*") for name, kind in self._types.items()]
        result = INT if _annotated_as(definition.returns) == "tuple[int, ...]" else FLOAT
        if not (scalar := _returns_a_float(definition)):
            parameters.append(f"{result} *result")
        statements = definition.body[bool(ast.get_docstring(definition)) :]
        lines = [f"(void)v_{a.arg};" for a in definition.args.args if a.arg not in self._read]
        lines += [line for node in statements for line in self._statement(node, result)]
        body = "".join(f"    {line}\n" for line in lines)
        head = f"{FLOAT if scalar else 'void'} gemmpick_{definition.name}({', '.join(parameters)})"
        return f"static inline {head} {{\n{body}}}\n"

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
            case ast.Return(ast.expr() as expression) if _returns_a_float(self._definition):
                if (value := self._value(expression)).type == FLOAT:
                    return [f"return {value.code};"]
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
            case ast.Name(name) if self._types.get(name) in (INT, FLOAT):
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
            case ast.Call(ast.Name(name), arguments, []) if name in self._module:
                return self._call(node, _definition(self._module[name]), arguments)
        raise _refusal(node)

    def _call(self, node: ast.expr, callee: ast.FunctionDef, arguments: list[ast.expr]) -> _Value:
        values = [
            _Value(f"v_{each.id}", INTS)
            if isinstance(each, ast.Name) and self._types.get(each.id) == INTS
            else self._value(each)
            for each in arguments
        ]
        wanted = list(map(_parameter_type, callee.args.args))
        if [value.type for value in values] != wanted or not _returns_a_float(callee):
            raise _refusal(node)
        return _Value(f"gemmpick_{callee.name}({', '.join(value.code for value in values)})", FLOAT)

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
