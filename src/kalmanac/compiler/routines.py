"""NumPy's functions on arrays of symbols. One that is not listed here is refused, unless it is given no symbol."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from . import graph as g
from .arrays import interpolate, take
from .graph import Node, Value, select
from .refusal import refuse, refuse_if_caught
from .scalars import as_float, as_whole, length, round_to
from .symbols import (
    Lookup,
    Symbols,
    cast,
    dtype_of,
    each,
    fresh,
    has_symbols,
    holds_bools,
    lower,
    objects,
    product,
    promoted,
    wrap,
)

Routine = Callable[..., Any]
_MOST_SORTED = 32


def _named(names: str, module: Any = np) -> set[Routine]:
    return {getattr(module, name) for name in names.split() if hasattr(module, name)}


# NumPy's own code will do for these. The first only move entries about, and their results may be views.
_MOVING = _named(
    "append array_split atleast_1d atleast_2d atleast_3d block broadcast_arrays broadcast_to column_stack concatenate "
    "copy delete diag diagflat diagonal dsplit dstack expand_dims flip fliplr flipud hsplit hstack insert "
    "matrix_transpose meshgrid moveaxis ndim pad ravel real repeat reshape resize roll rollaxis rot90 shape size split "
    "squeeze stack swapaxes tile transpose tril triu unstack vsplit vstack choose compress take_along_axis "
    "diag_indices_from tril_indices_from triu_indices_from"
) | {np.linalg.diagonal, np.linalg.matrix_transpose, np.lib.stride_tricks.sliding_window_view}
_COUNTING = _named("average cumprod cumsum cumulative_sum cumulative_prod mean prod std sum trace var")
_ARITHMETIC = _named(
    "apply_along_axis convolve correlate cross diff ediff1d einsum inner kron outer polyval ptp tensordot trapezoid "
    "vander vdot polyadd polyder polysub"
) | _named("cross matmul matrix_power multi_dot outer tensordot trace vecdot", np.linalg)


def _array(x: Any) -> Any:
    return promoted(objects(x)).view(Symbols)


def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = each(as_float, x).view(Symbols)
    of_vectors = isinstance(axis, int) or (axis is None and x.ndim == 1)
    if ord is None or ord == (2 if of_vectors else "fro"):
        return each(length, np.sum(x * x, axis=axis, keepdims=keepdims))
    if not of_vectors or ord not in (1, math.inf):
        refuse("this norm has no compiled form")
    return (np.sum if ord == 1 else np.max)(abs(x), axis=axis, keepdims=keepdims)


def _eliminate(matrix: Any, right: Any) -> tuple[Value, np.ndarray]:
    """Gauss-Jordan with partial pivoting: the determinant and the solution."""
    n, determinant = len(matrix), 1.0
    if np.shape(matrix) != (n, n) or np.ndim(right) > 2:
        refuse("only one square matrix at a time has a compiled form")
    rows = each(as_float, np.column_stack([objects(matrix), objects(right)]))
    for j in range(n):
        for i in range(j + 1, n):
            if not g.is_zero(rows[i, j]):
                swap = abs(rows[i, j]) > abs(rows[j, j])
                rows[[i, j]] = each(select, swap, rows[[j, i]], rows[[i, j]])
                determinant = select(swap, -determinant, determinant)
        determinant = select(determinant == 0, 0.0, determinant * rows[j, j])
        pivot = each(g.multiply, rows[j], g.divide(1.0, rows[j, j]))
        rows = rows - np.outer(rows[:, j], pivot)
        rows[j], rows[:, j] = pivot, np.eye(n)[j]
    return determinant, rows[:, n:]


def _solve(a: Any, b: Any) -> np.ndarray:
    refuse_if_caught("a singular matrix")
    return _eliminate(a, b)[1].reshape(np.shape(b))


def _determinant(a: Any) -> Value:
    """A small one by cofactors, whose slopes are right even where it is singular."""
    if np.shape(a) not in ((1, 1), (2, 2), (3, 3)):
        return _eliminate(a, np.empty((len(a), 0)))[0]
    a = each(as_float, a)
    minor = lambda j: _determinant(np.delete(a[1:], j, 1)) if len(a) > 1 else 1.0
    return g.total((-1.0) ** j * a[0, j] * minor(j) for j in range(len(a)))


def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Any:
    if period is not None:
        refuse("np.interp with a period has no compiled form")
    knots, values = np.asarray(lower(xp)), np.asarray(lower(fp))

    def at(x: Value) -> Value:
        y = interpolate(as_float(x), knots, values)
        y = y if left is None else select(x < knots[0], left, y)
        return y if right is None else select(x > knots[-1], right, y)

    return each(at, x)


def _where(condition: Any, *choices: Any) -> Any:
    if len(choices) != 2:
        refuse("the shape of what it selects depends on a symbol")
    if not all(map(holds_bools, choices)):
        choices = tuple(each(as_float, x) for x in choices)
    return each(select, condition, *choices)


def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = _where(condition, choice, default)
    return default


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    a = _array(a).copy() if low is None else np.maximum(_array(a), _array(low))
    return a if high is None else np.minimum(_array(a), _array(high))


def _sinc(x: Any) -> Any:
    y = math.pi * _array(x)
    series = 1 - y * y / 6 * (1 - y * y / 20 * (1 - y * y / 42 * (1 - y * y / 72)))
    return _where(abs(y) < 0.05, series, np.sin(y) / y)


def _along(function: Callable[[list[Value]], Any], a: Any, axis: int | None) -> np.ndarray:
    """A function of each line of an array. If it gives a line, that is the last axis."""
    lines = objects(_array(a)).ravel() if axis is None else np.moveaxis(objects(_array(a)), axis, -1)
    found = objects([function(line) for line in lines.reshape(-1, lines.shape[-1]).tolist()])
    return found.reshape(lines.shape[:-1] + found.shape[1:])


def _require_sortable(line: list[Value]) -> None:
    if len(line) > _MOST_SORTED:
        refuse(f"sorting more than {_MOST_SORTED} symbols has no compiled form")


def _sorted(line: list[Value]) -> list[Value]:
    """By a fixed pattern of swaps, with NaN last."""
    _require_sortable(line)
    for sweep in range(len(line)):
        for i in range(sweep % 2, len(line) - 1, 2):
            a, b = line[i : i + 2]
            swap = g.either(b < a, a != a)
            line[i : i + 2] = select(swap, b, a), select(swap, a, b)
    return line


def _sort(a: Any, axis: int | None = -1) -> np.ndarray:
    return np.moveaxis(_along(_sorted, a, axis), -1, axis or 0)


def _order(line: list[Value]) -> list[Value]:
    """As a stable `np.argsort`: each entry's rank is the count of those that go before it."""
    _require_sortable(line)
    beats = lambda a, b: as_float(g.either(a < b, g.both(a == a, b != b)))
    before = lambda i, j: 1.0 - beats(line[j], line[i]) if i < j else beats(line[i], line[j])
    ranks = [g.total(before(i, j) for i in range(len(line)) if i != j) for j in range(len(line))]
    places = (g.total(select(rank == k, float(i), 0.0) for i, rank in enumerate(ranks)) for k in range(len(line)))
    return list(map(as_whole, places))


def _searchsorted(a: Any, v: Any, side: str = "left") -> np.ndarray:
    if has_symbols(a):
        refuse("searching among symbols has no compiled form")
    knots, is_past = np.asarray(lower(a), float), g.less_equal if side == "left" else g.less

    def place(x: Value) -> Value:
        low: Value = 0.0
        count = len(knots) + 1
        while half := count // 2:
            low = select(is_past(x, take(knots, low + (half - 1))), low, low + half)
            count -= half
        return as_whole(low)

    return each(place, v)


def _without_nan(function: Routine, blank: float) -> Routine:
    return lambda a, axis=None: function(wrap(_where(np.isnan(_array(a)), blank, a)), axis)


def _median(line: list[Value]) -> Value:
    line = _sorted(list(map(as_float, line)))
    return select(line[-1] != line[-1], math.nan, (line[len(line) // 2] + line[(len(line) - 1) // 2]) / 2)


def _place_of_best(beats: Callable[[Value, Value], Value]) -> Routine:
    def place(line: list[Value]) -> Value:
        best, found = line[0], 0.0
        for i, x in enumerate(line[1:], 1):
            better = g.either(beats(x, best), g.both(x != x, best == best))  # the first NaN wins
            best, found = select(better, x, best), select(better, float(i), found)
        return as_whole(found)

    return lambda a, axis=None: _along(place, a, axis)


def _reduction(ufunc: np.ufunc) -> Routine:
    return lambda a, axis=None, **options: ufunc.reduce(_array(a), axis, **options)


def _isclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8) -> Any:
    a, b = (each(as_float, x).view(Symbols) for x in (a, b))
    return ((abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)


def _nan_to_num(x: Any, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None) -> Any:
    x, most = _array(x), np.finfo(float).max
    ends = _where(x > 0, most if posinf is None else posinf, -most if neginf is None else neginf)
    return _where(np.isnan(x), nan, _where(np.isinf(x), ends, x))


def _linspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True) -> Any:
    shares = np.linspace(0, 1, num, endpoint=endpoint).reshape(-1, *[1] * max(np.ndim(start), np.ndim(stop)))
    return _where(shares == 1, stop, _array(start) + (_array(stop) - _array(start)) * shares)


def _dot(a: Any, b: Any) -> Any:
    if not (np.ndim(a) and np.ndim(b)):
        return np.multiply(_array(a), _array(b))
    return product(a, b) if np.ndim(b) <= 2 else np.dot(each(as_float, a), each(as_float, b))


def _take(a: Any, indices: Any, axis: int | None = None) -> Any:
    a = _array(a) if has_symbols(a) else np.asarray(lower(a)).view(Lookup)
    return a.ravel()[indices] if axis is None else a[(*[slice(None)] * (axis % a.ndim), indices)]


def _fill_diagonal(a: Any, val: Any) -> None:
    if np.ndim(a) != 2:
        refuse("np.fill_diagonal of this shape has no compiled form")
    places = np.arange(min(a.shape))
    a[places, places] = np.resize(objects(val), len(places))


def _copyto(dst: Any, src: Any) -> None:
    dst[...] = src


def full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    if not has_symbols(fill_value):
        return fresh(np.full(shape, lower(fill_value), dtype))
    values = np.broadcast_to(objects(_array(fill_value)), shape).copy()
    return wrap(values) if dtype is None else cast(values, dtype)


def _full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    if dtype is None:
        dtype = dtype_of(a) if has_symbols(a) else np.asarray(lower(a)).dtype
    return full(np.shape(lower(a)) if shape is None else shape, fill_value, dtype)


_OWN: dict[Routine, Routine] = {
    **dict.fromkeys((np.max, np.amax), _reduction(np.maximum)),
    **dict.fromkeys((np.min, np.amin), _reduction(np.minimum)),
    **dict.fromkeys((np.round, np.around), lambda a, decimals=0: round_to(_array(a), decimals)),
    np.all: _reduction(np.logical_and),
    np.allclose: lambda *args, **options: np.all(_isclose(*args, **options)),
    np.any: _reduction(np.logical_or),
    np.argmax: _place_of_best(lambda a, b: a > b),
    np.argmin: _place_of_best(lambda a, b: a < b),
    np.argsort: lambda a, axis=-1: np.moveaxis(_along(_order, a, axis), -1, axis or 0),
    np.array_equal: lambda a, b: np.shape(_array(a)) == np.shape(_array(b)) and np.all(_array(a) == _array(b)),
    np.clip: _clip,
    np.copyto: _copyto,
    np.count_nonzero: lambda a, axis=None: np.sum(_array(a) != 0, axis),
    np.dot: _dot,
    np.empty_like: lambda a, *args, **options: _full_like(a, 0, *args, **options),
    np.fill_diagonal: _fill_diagonal,
    np.fix: lambda x: np.trunc(_array(x)),
    np.full_like: _full_like,
    np.imag: lambda x: _full_like(x, 0),
    np.interp: _interp,
    np.isclose: _isclose,
    np.iscomplexobj: lambda x: False,
    np.isin: lambda a, among: np.any(_array(a)[..., None] == _array(among).ravel(), axis=-1),
    np.isrealobj: lambda x: True,
    np.linalg.det: _determinant,
    np.linalg.inv: lambda a: _solve(a, np.eye(len(a))),
    np.linalg.norm: _norm,
    np.linalg.solve: _solve,
    np.linalg.vector_norm: lambda x, *, axis=None, ord=2: _norm(np.ravel(x) if axis is None else x, ord, axis),
    np.linspace: _linspace,
    np.median: lambda a, axis=None: _along(_median, a, axis),
    np.nan_to_num: _nan_to_num,
    np.nanmean: lambda a, axis=None: np.nansum(_array(a), axis) / np.sum(~np.isnan(_array(a)), axis),
    np.nanprod: _without_nan(np.prod, 1.0),
    np.nansum: _without_nan(np.sum, 0.0),
    np.ones_like: lambda a, *args, **options: _full_like(a, 1, *args, **options),
    np.result_type: lambda *xs: np.result_type(*(dtype_of(x) if has_symbols(x) else lower(x) for x in xs)),
    np.searchsorted: _searchsorted,
    np.select: _select,
    np.sinc: _sinc,
    np.sort: _sort,
    np.take: _take,
    np.where: _where,
    np.zeros_like: lambda a, *args, **options: _full_like(a, 0, *args, **options),
}


def _arrays_in(x: Any) -> list[np.ndarray]:
    if type(x) in (list, tuple):
        return [array for item in x if not isinstance(item, g.NUMBERS) for array in _arrays_in(item)]
    return [x] if isinstance(x, np.ndarray) else []


def _plain(x: Any) -> Any:
    """Views that NumPy will not dispatch back here."""
    if type(x) in (list, tuple):
        return type(x)(item if type(item) is Node else _plain(item) for item in x)
    return np.asarray(x) if type(x) is Node or isinstance(x, Symbols | Lookup) else x


def _presented(result: Any, given: list[np.ndarray]) -> Any:
    if type(result) in (list, tuple):
        return type(result)(_presented(part, given) for part in result)
    if type(result) is not np.ndarray:
        return result
    if result.dtype == object:
        return wrap(promoted(result))
    is_view = any(np.may_share_memory(result, np.asarray(array)) for array in given)
    return result.view(Lookup) if is_view and result.ndim else fresh(result)


def _on_numbers(function: Routine, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """Any function at all, on copies of the arrays that wait for symbols. What it writes into those is copied back."""
    before = (args, tuple(options.values()))
    after = lower(before)
    result = function(*after[0], **dict(zip(options, after[1], strict=True)))
    pairs = list(zip(_arrays_in(before), _arrays_in(after), strict=True))
    for array, copy in pairs:
        if isinstance(array, Symbols):
            if not np.array_equal(lower(array), copy, equal_nan=True):
                array[...] = copy
            if result is copy:
                return array
            if any(np.may_share_memory(part, copy) for part in _arrays_in(result)):
                raise NotImplementedError(f"{function.__name__} gives a view, which only a real array can have")
    return _presented(result, [copy for _, copy in pairs])


def dispatch(function: Routine, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """Call a NumPy function on arguments that may hold symbols."""
    given = (args, tuple(options.values()))
    if not has_symbols(given) and (function not in _MOVING or options.keys() & {"out", "dtype"}):
        return _on_numbers(function, args, options)
    options = dict(options)
    if (out := options.pop("out", None)) is not None:
        out[...] = dispatch(function, args, options)
        return out
    if function in _OWN:
        return wrap(_OWN[function](*args, **options))
    dtype = options.pop("dtype", None)
    if dtype is not None and np.dtype(dtype) != float:
        refuse(f"{function.__name__} as {np.dtype(dtype)} has no compiled form")
    code = getattr(function, "_implementation", function)  # the function itself would dispatch here again
    if function in _COUNTING:
        args = each(as_float, args[0]), *args[1:]
    elif function in _ARITHMETIC:
        if any(holds_bools(x) for x in _arrays_in(args) if has_symbols(x)):
            refuse(f"{function.__name__} of booleans has no compiled form")
    elif function not in _MOVING:
        refuse(f"{function.__name__} has no compiled form")
    result = _presented(code(*_plain(args), **{name: _plain(x) for name, x in options.items()}), _arrays_in(given))
    return result if dtype is None else cast(result, dtype)


Symbols.dispatch = staticmethod(dispatch)
