"""What NumPy's and Python's operations mean on one symbol of a traced function. What is not listed here is refused.

A symbol stands for an `np.float64` or an `np.bool_`. An integer is a float that is known to be whole. Where Python's
own numbers would act otherwise, and the symbol may have become one, the operation is refused.
"""

import math
import numbers
import sys
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from . import graph as g
from .graph import BOOL, FLOAT, Node, Untraceable, Value, call, select
from .refusal import attempt, operator_at, refuse, refuse_if_caught

_KEEP_WHOLE = {"add", "sub", "mul", "neg", "fabs", "fmod", "select", "checked"}


def is_bool(x: Value) -> bool:
    return x.kind == BOOL if type(x) is Node else isinstance(x, bool | np.bool_)


def as_float(x: Value) -> Value:
    return g.convert(x, FLOAT)


def as_python(x: Value) -> Value:
    """`x`, which is now one of Python's own numbers."""
    if type(x) is Node and (current := attempt.get()):
        current.python.add(x.index)
    return x


def as_whole(x: Value, rounding: str = "trunc") -> Value:
    """`x` rounded to an integer."""
    if type(x) is not Node:
        return int(call(rounding, x))
    x = as_float(x) if is_bool(x) else call(rounding, x)
    if current := attempt.get():
        current.whole.add(x.index)
    return x


def python_integer(x: Node, rounding: str = "trunc") -> Value:
    refuse_if_caught("rounding to an integer")
    return as_python(as_whole(x, rounding))


def may_be_python(x: Value) -> bool:
    current = attempt.get()
    return bool(current and current.python and any(node.index in current.python for node in g.ancestors([x])))


def may_be_whole(x: Value) -> bool:
    """Whether it may be of an integer type. A graph forgets the types of its constants, so this errs towards yes."""
    if type(x) is not Node:
        return isinstance(x, int | np.integer | np.bool_)
    current, stack, seen = attempt.get(), [x], set()
    while stack:
        node = stack.pop()
        if node.index in seen or node.kind == BOOL or node.op == "convert" or (current and node.index in current.whole):
            continue
        seen.add(node.index)
        if node.op in _KEEP_WHOLE:
            stack += node.args
        elif node.op != "literal" and (node.op != "constant" or node.graph.constants[node.value] % 1):
            return False
    return True


def examples_of(x: Node) -> list[Any]:
    """A number of each type that a symbol may stand for."""
    types: list[Any] = [np.bool_] if is_bool(x) else [np.float64, np.int64] if may_be_whole(x) else [np.float64]
    return [kind(1) for kind in types] + [kind(1).item() for kind in types if may_be_python(x)]


def length(square: Value) -> Value:
    """The root of a sum of squares, with a slope of zero at the origin, where it has none."""
    return select(square == 0, 0.0, call("sqrt", square))


def hypot(*parts: Value) -> Value:
    """Scaled by a power of two where the squares would overflow or underflow."""
    size = reduce(g.add, map(abs, parts))
    large, small = size > 2.0**500, size < 2.0**-500
    scale, back = (select(large, 1 / factor, select(small, factor, 1.0)) for factor in (2.0**600, 2.0**-600))
    return length(reduce(g.add, (x * x for x in (part * scale for part in parts)))) * back


def _keeping_nan(choose: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    return lambda a, b: select(b != b, b, choose(a, b))


_minimum, _maximum = _keeping_nan(g.minimum), _keeping_nan(g.maximum)


def _logarithm(base: float, x: Value) -> Value:
    """Exact at the powers of the base, since its floor is often taken."""
    rough = call("log", x) / math.log(base)
    power = call("rint", rough)
    ratio = g.divide(x, call("pow", base, power))
    return select(ratio == 1, power + (ratio - 1) / math.log(base), rough)


def _logaddexp(a: Value, b: Value) -> Value:
    high, low = select(a < b, b, a), select(a < b, a, b)
    return select((abs(high) == math.inf) & (low == low), high, high + call("log1p", call("exp", low - high)))


def _expit(x: Value) -> Value:
    tail = call("exp", -abs(x))
    return select(x < 0, tail, 1.0) / (1 + tail)


def _logit(p: Value) -> Value:
    return select(abs(p - 0.5) < 0.2, 2 * call("atanh", 2 * p - 1), call("log", g.divide(p, 1 - p)))


def _truth(x: Value) -> Value:
    return x if is_bool(x) else x != 0


_COMPARISONS: dict[str, Callable[..., Value]] = {
    **{"less": g.less, "less_equal": g.less_equal, "equal": g.equal, "not_equal": g.not_equal},
    "greater": lambda a, b: g.less(b, a),
    "greater_equal": lambda a, b: g.less_equal(b, a),
    "isnan": lambda a: a != a,
    "isinf": lambda a: abs(a) == math.inf,
    "isfinite": lambda a: abs(a) < math.inf,
}
_ON_FLOATS: dict[str, Callable[..., Value]] = {
    **_COMPARISONS,
    **{ufunc.__name__: partial(call, name) for name, ufunc in g.FUNCTIONS.items() if isinstance(ufunc, np.ufunc)},
    **{name: partial(call, name) for name in ("erf", "erfc")},
    **{f.__name__: f for f in (g.add, g.subtract, g.multiply, g.divide, g.negative, g.remainder, g.floor_divide)},
    **{"power": g.power, "float_power": g.power, "gammaln": partial(call, "lgamma"), "absolute": abs},
    **dict.fromkeys(("positive", "conjugate"), lambda a: a),
    **dict.fromkeys(("deg2rad", "radians"), lambda a: a * (math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda a: a * (180 / math.pi)),
    "minimum": _minimum,
    "maximum": _maximum,
    "fmin": lambda a, b: select(a != a, b, g.minimum(a, b)),
    "fmax": lambda a, b: select(a != a, b, g.maximum(a, b)),
    "clip": lambda a, low, high: _minimum(_maximum(a, low), high),
    "square": lambda a: a * a,
    "reciprocal": lambda a: refuse("it may be that of an integer") if may_be_whole(a) else g.divide(1.0, a),
    "hypot": hypot,
    "sign": lambda a: select(a > 0, 1.0, select(a < 0, -1.0, select(a == 0, 0.0, a))),
    "heaviside": lambda a, middle: select(a > 0, 1.0, select(a < 0, 0.0, select(a == 0, middle, a))),
    "exp2": lambda a: call("pow", 2.0, a),
    "log2": partial(_logarithm, 2.0),
    "log10": partial(_logarithm, 10.0),
    "logaddexp": _logaddexp,
    "expit": _expit,
    "log_expit": lambda a: select(a < 0, a, 0.0) - call("log1p", call("exp", -abs(a))),
    "logit": _logit,
    "ndtr": lambda a: 0.5 * call("erfc", a * -math.sqrt(0.5)),
    "xlogy": lambda a, b: select(g.both(a == 0, b == b), 0.0, a * call("log", b)),
}
_LOGICAL: dict[str, Callable[..., Value]] = {
    "logical_and": g.both,
    "logical_or": g.either,
    "logical_xor": g.not_equal,
    "logical_not": g.negate,
}
_ON_BOOLS: dict[str, Callable[..., Value]] = {
    **dict.fromkeys(("add", "maximum", "fmax", "bitwise_or"), g.either),
    **dict.fromkeys(("multiply", "minimum", "fmin", "bitwise_and"), g.both),
    **{"bitwise_xor": g.not_equal, "invert": g.negate, "absolute": lambda a: a},
}
UFUNCS = {*_ON_FLOATS, *_LOGICAL, *_ON_BOOLS}
_PARTIAL = {"divide", "power", "remainder", "floor_divide"}  # as operators on Python's numbers, they may raise


def apply(name: str, *operands: Value) -> Value:
    """A ufunc on scalars, of which some are symbols."""
    if not all(type(x) is Node or isinstance(x, g.NUMBERS) for x in operands):
        refuse(f"{name} is given something other than real numbers")
    if name in _LOGICAL:
        return _LOGICAL[name](*map(_truth, operands))
    if all(map(is_bool, operands)) and name not in _COMPARISONS and name != "divide":
        return _ON_BOOLS[name](*operands) if name in _ON_BOOLS else refuse(f"{name} of booleans has no compiled form")
    if name not in _ON_FLOATS:
        refuse(f"{name} has no compiled form")
    if (current := attempt.get()) and current.catching and "raise" in np.geterr().values():
        refuse_if_caught(name)
    result = _ON_FLOATS[name](*map(as_float, operands))
    if name in ("floor_divide", "power") and current and all(map(may_be_whole, operands)):
        current.whole.add(getattr(result, "index", -1))
    return result


def _operator(name: str, plain: Callable[[Node, Any], Any], flip: bool) -> Callable[[Node, Any], Any]:
    """Programs keep the `plain` meaning. So does arithmetic on floats, which is nearly all of any trace."""
    quick = None if name in _PARTIAL else _ON_FLOATS.get(name)

    def method(self: Node, other: Any) -> Any:
        if quick and self.kind == FLOAT and (other.kind == FLOAT if type(other) is Node else type(other) is float):
            return quick(other, self) if flip else quick(self, other)
        if not self.graph.abstract:
            return plain(self, other)
        a, b = (other, self) if flip else (self, other)
        if isinstance(other, np.ndarray):
            return getattr(np, name)(a, b)
        if type(other) is not Node and not isinstance(other, g.NUMBERS):
            if isinstance(other, numbers.Number | list | tuple):
                refuse(f"{name} of a symbol and a {type(other).__name__} has no compiled form")
            return NotImplemented
        if name in _PARTIAL and (type(b) is Node or (b < 0 or b % 1 if name == "power" else b == 0)):
            refuse_if_caught(name)
        if name == "add" and is_bool(a) and is_bool(b):  # NumPy's `+` is "or", but its sums count, as Python does
            if may_be_python(a) or may_be_python(b) or operator_at(sys._getframe(1)) not in ("+", "+="):
                refuse("a sum of booleans may mean a count or an or")
        elif name == "multiply" and is_bool(a) and is_bool(b) and (may_be_python(a) or may_be_python(b)):
            return as_whole(g.both(a, b))
        return apply(name, a, b)

    return method


def _unary(name: str, plain: Callable[[Node], Value]) -> Callable[[Node], Value]:
    def method(self: Node) -> Value:
        if not self.graph.abstract or (self.kind == FLOAT and name != "invert"):
            return plain(self)
        return refuse(f"{name} of Python's own boolean is a number") if may_be_python(self) else apply(name, self)

    return method


def round_to(x: Any, decimals: int = 0) -> Any:
    """As `np.round`."""
    scale = 10.0 ** abs(decimals)
    return np.rint(x * scale) / scale if decimals >= 0 else np.rint(x / scale) * scale


def _round(x: Node, decimals: int | None = None) -> Value:
    if decimals is None:
        return python_integer(x, "rint")
    return refuse("Python rounds to decimals in its own way") if may_be_python(x) else round_to(x, decimals)


def _index(x: Node) -> int:
    """As the subscript of a sequence that knows nothing of symbols, it takes each value on a path of its own."""
    frame, current = sys._getframe(1), attempt.get()
    if current is None or not x.graph.abstract or operator_at(frame) != "[]":
        if may_be_whole(x):
            _needs_value()
        raise Untraceable("it needs the value of a symbol")  # as of a float, which NumPy may ask just to find out
    refuse_if_caught("an index")
    if is_bool(x):
        return int(bool(x))
    value, step = (-1, -1) if x < 0 else (0, 1)
    while not (assumed := x == value):
        value += step
    current.subscript = frame, frame.f_lasti, assumed
    return value


def _needs_value(*_: Any) -> Any:
    refuse("it needs the value of a symbol")


_BINARY = {"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "pow": "power", "mod": "remainder"}
_BINARY |= {"floordiv": "floor_divide", "and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor"}
_METHODS: dict[str, Callable[..., Any]] = {
    **{
        f"__{side}{short}__": _operator(name, getattr(Node, f"__{side}{short}__"), flip=bool(side))
        for short, name in _BINARY.items()
        for side in ("", "r")
    },
    **dict.fromkeys(("__float__", "__int__", "__complex__", "__hash__"), _needs_value),
    "__neg__": _unary("negative", g.negative),
    "__invert__": _unary("invert", g.negate),
    "__abs__": _unary("absolute", Node.__abs__),
    "__divmod__": lambda a, b: (a // b, a % b),
    "__rdivmod__": lambda b, a: (a // b, a % b),
    "__floor__": lambda x: python_integer(x, "floor"),
    "__ceil__": lambda x: python_integer(x, "ceil"),
    "__trunc__": python_integer,
    "__round__": _round,
    "__index__": _index,
    "is_integer": lambda x: as_python(call("floor", x) - x == 0),
}
for _name, _method in _METHODS.items():
    setattr(Node, _name, _method)
numbers.Real.register(Node)
