"""NumPy on symbols: an array type and the dispatch tables that make ufuncs and common functions build a graph."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from . import graph as g
from .arrays import interpolate
from .graph import Node, Untraceable, Value, call, select


def _or_nan(choose: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    return lambda a, b: select(b != b, b, choose(a, b)) if type(b) is Node else choose(a, b)


def length(square: Value) -> Value:
    """The root of a sum of squares, with a slope of zero at the origin, where it has none."""
    return select(square == 0, 0.0, call("sqrt", square))


_SCALAR: dict[str, Callable[..., Value]] = {
    **{ufunc.__name__: partial(call, name) for name, ufunc in g.FUNCTIONS.items() if isinstance(ufunc, np.ufunc)},
    **{name: partial(call, name) for name in ("erf", "erfc")},
    **{f.__name__: f for f in (g.add, g.subtract, g.multiply, g.divide, g.negative, g.remainder, g.floor_divide)},
    **{"power": g.power, "float_power": g.power, "gammaln": partial(call, "lgamma"), "absolute": abs},
    **{"less": g.less, "less_equal": g.less_equal, "equal": g.equal, "not_equal": g.not_equal},
    **dict.fromkeys(("logical_and", "bitwise_and"), g.both),
    **dict.fromkeys(("logical_or", "bitwise_or"), g.either),
    **dict.fromkeys(("logical_not", "invert"), g.negate),
    **dict.fromkeys(("positive", "conjugate"), lambda a: a),
    **dict.fromkeys(("deg2rad", "radians"), lambda a: a * (math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda a: a * (180 / math.pi)),
    "greater": lambda a, b: g.less(b, a),
    "greater_equal": lambda a, b: g.less_equal(b, a),
    "minimum": _or_nan(g.minimum),
    "maximum": _or_nan(g.maximum),
    "fmin": lambda a, b: select(a != a, b, g.minimum(a, b)),
    "fmax": lambda a, b: select(a != a, b, g.maximum(a, b)),
    "clip": lambda a, low, high: g.minimum(g.maximum(a, low), high),
    "square": lambda a: a * a,
    "reciprocal": lambda a: g.divide(1.0, a),
    "hypot": lambda a, b: length(a * a + b * b),
    "sign": lambda a: select(a > 0, 1.0, select(a < 0, -1.0, a)),
    "heaviside": lambda a, middle: select(a > 0, 1.0, select(a < 0, 0.0, middle)),
    "exp2": lambda a: call("exp", a * math.log(2)),
    "log2": lambda a: call("log", a) / math.log(2),
    "log10": lambda a: call("log", a) / math.log(10),
    "logaddexp": lambda a, b: g.maximum(a, b) + call("log1p", call("exp", g.minimum(b, a) - g.maximum(a, b))),
    "expit": lambda a: 0.5 + 0.5 * call("tanh", 0.5 * a),
    "logit": lambda a: call("log", g.divide(a, 1 - a)),
    "ndtr": lambda a: 0.5 * call("erfc", a * -math.sqrt(0.5)),
    "isnan": lambda a: a != a,
    "isinf": lambda a: abs(a) == math.inf,
    "isfinite": lambda a: abs(a) < math.inf,
}
_OBJECT_LOOPS = {"add", "subtract", "multiply", "negative", "matmul", "matvec", "vecmat"}  # NumPy's own will do


def has_symbols(x: Any) -> bool:
    if isinstance(x, np.ndarray):
        return x.dtype == object and any(type(item) is Node for item in x.flat)
    return type(x) is Node or (isinstance(x, list | tuple) and any(map(has_symbols, x)))


def objects(x: Any) -> np.ndarray:
    """A plain array of Python objects, which NumPy will not dispatch back here."""
    return np.asarray(x, object)


def wrap(x: Any) -> Any:
    if isinstance(x, np.ndarray) and x.dtype == object:
        return x.view(Symbols) if x.ndim else x.item()
    return type(x)(map(wrap, x)) if type(x) in (list, tuple) else x


def lower(x: Any) -> Any:
    """Arrays that hold no symbol as floats, and the rest as plain object arrays."""
    if type(x) is Node:
        return objects(x)
    if isinstance(x, Symbols):
        return objects(x) if has_symbols(x) else np.asarray(x, float)
    return type(x)(item if type(item) is Node else lower(item) for item in x) if type(x) in (list, tuple) else x


def _array_ufunc(_: Any, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None, **options: Any) -> Any:
    name = ufunc.__name__
    if name not in _OBJECT_LOOPS and not has_symbols(inputs):
        result = getattr(ufunc, method)(*map(lower, inputs), **options)
    elif name not in _OBJECT_LOOPS and name not in _SCALAR:
        raise Untraceable(f"{name} has no compiled form")
    elif method == "__call__" and not any(isinstance(x, np.ndarray | list | tuple) for x in inputs):
        result = _SCALAR[name](*inputs)
    else:
        options.pop("dtype", None)
        loop = ufunc if name in _OBJECT_LOOPS else np.frompyfunc(_SCALAR[name], ufunc.nin, 1, identity=None)
        result = getattr(loop, method)(*map(objects, inputs), **options)
    if out is None:
        return wrap(result)
    if options.get("where", True) is not True:
        raise Untraceable("where= with out= has no compiled form")
    out[0][...] = result
    return out[0]


def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = objects(x).view(Symbols)
    if ord is None or (x.ndim == 1 and ord == 2):
        return np.frompyfunc(length, 1, 1)(objects(np.sum(x * x, axis=axis, keepdims=keepdims)))
    if x.ndim == 1 and ord in (1, math.inf):
        return np.sum(abs(x)) if ord == 1 else np.max(abs(x))
    raise Untraceable("this norm has no compiled form")


def _eliminate(matrix: Any, right: Any) -> tuple[Value, np.ndarray]:
    """Gauss-Jordan with partial pivoting: the determinant and the solution."""
    rows, n, determinant = np.column_stack([objects(matrix), objects(right)]), len(matrix), 1.0
    if np.shape(matrix) != (n, n):
        raise Untraceable("a matrix must be square")
    for j in range(n):
        for i in range(j + 1, n):
            if not g.is_zero(rows[i, j]):
                swap = abs(rows[i, j]) > abs(rows[j, j])
                rows[[i, j]] = objects(_where(swap, rows[[j, i]], rows[[i, j]]))
                determinant = select(swap, -determinant, determinant)
        determinant = determinant * rows[j, j]
        pivot = objects(rows[j] * g.divide(1.0, rows[j, j]))
        rows = rows - np.outer(rows[:, j], pivot)
        rows[j], rows[:, j] = pivot, np.eye(n)[j]
    return determinant, rows[:, n:]


def _interp(x: Any, xp: Any, fp: Any) -> Any:
    knots, values = np.asarray(lower(wrap(xp))), np.asarray(lower(wrap(fp)))
    return np.frompyfunc(lambda x: interpolate(x, knots, values), 1, 1)(objects(x))


def _where(condition: Any, a: Any, b: Any) -> Any:
    return np.frompyfunc(select, 3, 1)(objects(condition), objects(a), objects(b))


def _clip(x: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


def _sinc(x: Any) -> Any:
    y = math.pi * x
    return _where(abs(y) < 1e-3, 1 - y * y / 6 * (1 - y * y / 20), np.sin(y) / y)


_FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    np.where: _where,
    np.clip: _clip,
    np.sinc: _sinc,
    np.interp: _interp,
    np.round: lambda x, decimals=0: np.rint(x * 10.0**decimals) / 10.0**decimals,
    np.any: lambda x: reduce(g.either, objects(x).flat, False),
    np.all: lambda x: reduce(g.both, objects(x).flat, True),
    np.linalg.norm: _norm,
    np.linalg.solve: lambda a, b: _eliminate(a, b)[1].reshape(np.shape(b)),
    np.linalg.inv: lambda a: _eliminate(a, np.eye(len(a)))[1],
    np.linalg.det: lambda a: _eliminate(a, np.empty((len(a), 0)))[0],
}
_LIKE = (np.zeros_like, np.ones_like, np.empty_like, np.full_like, np.copy)  # their results may be given symbols


def dispatch(function: Callable[..., Any], args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """Call a NumPy function on arguments that may hold symbols."""
    if function in _FUNCTIONS and has_symbols(args):
        return wrap(_FUNCTIONS[function](*map(wrap, args), **options))
    plain = getattr(function, "_implementation", function)  # the function itself would dispatch here again
    result = plain(*map(lower, args), **{name: lower(value) for name, value in options.items()})
    return wrap(objects(result) if function in _LIKE else result)


def _array_function(_: Any, function: Callable[..., Any], types: Any, args: Any, options: Any) -> Any:
    return dispatch(function, args, options)


class Symbols(np.ndarray):
    """An array of nodes and numbers."""

    __array_ufunc__ = _array_ufunc
    __array_function__ = _array_function  # type: ignore[assignment]

    def astype(self, dtype: Any, *args: Any, **options: Any) -> Any:
        return self.copy() if np.dtype(dtype) == float else np.asarray(self).astype(dtype, *args, **options)


def _as_method(scalar: Callable[..., Value]) -> Callable[..., Value]:
    return lambda *args, **options: scalar(*args, **options)


Node.array_type = Symbols
_METHODS: dict[str, Any] = {"__array_ufunc__": _array_ufunc, "__array_function__": _array_function}
_METHODS |= dict.fromkeys(("item", "copy", "sum", "astype"), lambda x, *_: g.convert(x, g.FLOAT))
for _name, _method in (_SCALAR | _METHODS).items():
    setattr(Node, _name, _as_method(_method))  # on an array of objects, np.sin(x) calls each element's sin()
