"""A rule's criteria: the text of a Python lambda, interpreted from a small allowed syntax tree.

Every number is an array, so one pass over the tree judges a whole fleet. Nothing in the text is ever executed.
"""

import ast
import itertools
import warnings
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nodeproof.errors import InputError, unknown_name
from nodeproof.support.text import clean_pasted

MAX_LENGTH = 4000
MAX_DEPTH = 100

_ARITHMETIC: dict[type, np.ufunc] = {
    ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide, ast.Mod: np.mod, ast.Pow: np.power, ast.USub: np.negative, ast.UAdd: np.positive,
}  # fmt: skip
_COMPARISONS: dict[type, np.ufunc] = {
    ast.Lt: np.less, ast.LtE: np.less_equal, ast.Gt: np.greater, ast.GtE: np.greater_equal,
    ast.Eq: np.equal, ast.NotEq: np.not_equal,
}  # fmt: skip
_ALLOWED = (
    "numbers, comparisons, arithmetic, and, or, not, if/else, subscripts, abs, min, max, sum, len, bool, .values()"
)

Term = Callable[[Any], Any]  # of the lambda's argument
Operation = tuple[Callable[..., Any], list[ast.expr]]  # a function, and the expressions that it is applied to


class Criteria:
    def __init__(self, text: object, *, flip_nan: bool = False) -> None:
        """`flip_nan` turns around the answer of each comparison with NaN."""
        if not isinstance(text, str) or len(text) > MAX_LENGTH:
            raise InputError(f"criteria must be a text of at most {MAX_LENGTH} characters, such as lambda x:x>0")
        text = clean_pasted(text)
        self.text = text
        self._flip_nan = flip_nan
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(text.strip(), mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise InputError(
                f"criteria {text!r} is no valid expression ({getattr(error, 'msg', 'too deep')})"
            ) from None
        if not isinstance(tree, ast.Lambda) or not ast.unparse(tree.args).isidentifier():
            raise InputError(f"criteria {text!r} must be a lambda of one argument, such as lambda x:x>0")
        self._argument = tree.args.args[0].arg
        self._body = self._translate(tree.body, 0)

    def __call__(self, argument: object) -> NDArray[np.bool_]:
        """Where the criteria are violated. `argument` is an array, or a map whose leaves are arrays."""
        with np.errstate(all="ignore"):
            result = self._body(argument)
        if isinstance(result, dict | list) or np.asarray(result).dtype != bool:
            raise InputError(f"criteria {self.text!r} must give true or false")
        return np.asarray(result)

    def undecided(self, argument: object) -> NDArray[np.bool_]:
        """Where the outcome hangs on a comparison with NaN, such as 0/0 or a missing value."""
        return np.asarray(self(argument) != Criteria(self.text, flip_nan=True)(argument))

    def _translate(self, node: ast.expr, depth: int) -> Term:
        if depth > MAX_DEPTH:
            raise InputError(f"criteria are nested deeper than the limit of {MAX_DEPTH}")

        match node:
            case ast.Constant(value=bool() | int() | float() as value) if abs(value) < 1e308:
                return lambda _: value if isinstance(value, bool) else float(value)
            case ast.Name(id=self._argument):
                return lambda argument: argument
        operation = _arithmetic(node) or _logic(node, self._flip_nan) or _call(node)
        if operation is not None:
            function, operands = operation
            terms = [self._translate(operand, depth + 1) for operand in operands]
            return lambda argument: function(*(term(argument) for term in terms))
        shown = ast.get_source_segment(self.text.strip(), node) or self.text
        raise InputError(f"criteria may not hold `{shown[:80]}`. They may use {_ALLOWED}")


def _arithmetic(node: ast.expr) -> Operation | None:
    match node:
        case ast.BinOp(left, operator, right) if type(operator) in _ARITHMETIC:
            return lambda a, b: _ARITHMETIC[type(operator)](_number(a), _number(b)), [left, right]
        case ast.UnaryOp(sign, operand) if type(sign) in _ARITHMETIC:
            return lambda a: _ARITHMETIC[type(sign)](_number(a)), [operand]
    return None


def _logic(node: ast.expr, flip_nan: bool) -> Operation | None:
    match node:
        case ast.UnaryOp(ast.Not(), operand):
            return lambda a: ~_truth(a), [operand]
        case ast.Compare(left, ops, rest) if all(type(op) in _COMPARISONS for op in ops):
            return lambda *operands: _compare(ops, operands, flip_nan), [left, *rest]
        case ast.BoolOp(ast.And(), values):
            return lambda *operands: reduce(lambda a, b: _choose(a, b, a), operands), values
        case ast.BoolOp(ast.Or(), values):
            return lambda *operands: reduce(lambda a, b: _choose(a, a, b), operands), values
        case ast.IfExp(test, body, orelse):
            return _choose, [test, body, orelse]
    return None


def _call(node: ast.expr) -> Operation | None:
    """Functions, and the lists and stored values that they take."""
    match node:
        case ast.List(items) | ast.Tuple(items):
            return lambda *operands: list(operands), items
        case ast.Subscript(container, ast.Constant(value=str() | int() as key)):
            return lambda stored: _look_up(stored, str(key)), [container]
        case ast.Call(ast.Attribute(container, "values"), [], []):
            return lambda stored: list(_map(stored).values()), [container]
        case ast.Call(ast.Name("min" | "max" as name), [_, *_] as arguments, []):
            return lambda *operands: _extreme(name, operands), arguments
        case ast.Call(ast.Name(name), [only], []) if name in _FUNCTIONS:
            return _FUNCTIONS[name], [only]
    return None


def _number(value: Any) -> NDArray[np.float64]:
    if isinstance(value, dict | list):
        raise InputError("criteria use a set of stored values where one number is needed")
    return np.asarray(value, np.float64)


def _truth(value: Any) -> NDArray[np.bool_]:
    return np.asarray(bool(value) if isinstance(value, dict | list) else np.not_equal(value, 0))


def _choose(test: Any, chosen: Any, other: Any) -> Any:
    if np.ndim(truth := _truth(test)) == 0:
        return chosen if truth else other
    for branch in (chosen, other):
        _number(branch)  # only as a test: true and false must stay as they are
    return np.where(truth, chosen, other)


def _compare(ops: list[ast.cmpop], operands: tuple[Any, ...], flip_nan: bool) -> Any:
    def holds(op: ast.cmpop, a: Any, b: Any) -> Any:
        answer = _COMPARISONS[type(op)](a, b)
        return answer ^ (np.isnan(a) | np.isnan(b)) if flip_nan else answer

    pairs = itertools.pairwise(map(_number, operands))
    return reduce(np.logical_and, (holds(op, a, b) for op, (a, b) in zip(ops, pairs, strict=True)))


def _map(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InputError("criteria use a number where stored values are needed")
    return value


def _look_up(stored: Any, key: str) -> Any:
    if key not in _map(stored):
        cause = unknown_name("stored name", key, stored) if stored else f"nothing is stored under {key!r}."
        raise InputError(f"{cause} A stored rule must come before the rule that uses it")
    return stored[key]


def _items(value: Any) -> list[NDArray[np.float64]]:
    if not isinstance(value, list):
        raise InputError("min, max and sum need several numbers, or .values()")
    return [_number(item) for item in value]


def _extreme(name: str, operands: tuple[Any, ...]) -> Any:
    """As Python's own: a NaN wins only where it comes first."""
    beats = np.less if name == "min" else np.greater
    items = _items(operands[0] if len(operands) == 1 else list(operands))
    return reduce(lambda best, item: np.where(beats(item, best), item, best), items) if items else np.nan


_FUNCTIONS: dict[str, Term] = {
    "abs": lambda value: np.abs(_number(value)),
    "bool": _truth,
    "sum": lambda value: sum(_items(value), 0.0),
    "len": lambda value: float(len(value if isinstance(value, list) else _map(value))),
}
