"""Stand-ins for `math`, the builtins, NumPy's constructors and lists, which take symbols as well as numbers."""

import builtins
import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from . import graph as g
from .graph import Node, Value
from .indexing import is_symbolic
from .refusal import refuse, refuse_if_caught
from .routines import full
from .scalars import apply, as_float, as_python, as_whole, examples_of, hypot, python_integer
from .symbols import Lookup, Symbols, cast, fresh, has_symbols, holds_bools, lower, may_hold_integers, promoted, wrap

_MATH: dict[str, Callable[..., Any]] = {
    **{name: partial(g.call, name) for name in g.FUNCTIONS},
    **{name: partial(apply, name) for name in ("log2", "log10", "exp2", "radians", "degrees")},
    **{name: partial(apply, name) for name in ("isnan", "isinf", "isfinite")},
    **{name: partial(as_whole, rounding=name) for name in ("floor", "ceil", "trunc")},
    "pow": g.power,
    "log": lambda x, base=None: g.call("log", x) if base is None else g.divide(g.call("log", x), g.call("log", base)),
    "hypot": hypot,
    "dist": lambda p, q: hypot(*(a - b for a, b in zip(p, q, strict=True))),
    "fsum": g.total,
}
_NEVER_RAISE = {"atan", "atan2", "tanh", "fabs", "erf", "erfc", "hypot", "isnan", "isinf", "isfinite", "copysign"}


def _item(x: Any) -> Any:
    return x.item() if isinstance(x, Symbols) and x.size == 1 else x


def _math(function: Callable[..., Any], *args: Any) -> Any:
    if not has_symbols(args):
        return function(*args)
    if function.__name__ not in _NEVER_RAISE:
        refuse_if_caught(f"math.{function.__name__}")
    if function not in (math.dist, math.fsum):
        args = tuple(as_float(_item(x)) for x in args)
    return as_python(_MATH[function.__name__](*args))


def _convert(maker: Callable[..., Any], given: Any, dtype: Any = None, **options: Any) -> Any:
    """`np.array` and the like. Those that need not copy do not."""
    array = np.asarray(maker(given, **options)) if dtype is None or has_symbols(given) else None
    if array is not None and array.dtype == object:
        same = dtype is None or (np.dtype(dtype) == float and not (holds_bools(array) or may_hold_integers(array)))
        return wrap(promoted(array)) if same else cast(array, dtype)
    if isinstance(given, Symbols) and maker is not np.array and np.dtype(dtype) == lower(given).dtype:
        return given
    if array is None and np.asarray(given).dtype == object:  # such as a rotation
        return cast(np.array(given), dtype)
    array = np.asarray(maker(given, dtype, **options)) if array is None else array
    return (
        array.view(Lookup)
        if isinstance(given, np.ndarray) and np.may_share_memory(array, lower(given))
        else fresh(array)
    )


def _by_example(test: Callable[..., Any], x: Any, *rest: Any) -> Any:
    """A test of type, on each kind of value that a stand-in may stand for."""
    examples: list[Any] = [x]
    if type(x) is Node:
        examples = examples_of(x)
    elif isinstance(x, Symbols | Lookup):
        examples = [np.empty(x.shape)]
    elif isinstance(x, _Entries):
        examples = [x.kind(x)]
    elif type(x) is Proxy:
        examples = [x._target]
    first, *others = (test(example, *rest) for example in examples)
    if any(other != first for other in others):
        refuse(f"{test.__name__} depends on a type that the trace does not keep")
    return first


def _type(*args: Any) -> Any:
    found = _by_example(type, *args) if len(args) == 1 else type(*args)
    return STAND_INS.get(id(found), found)


def _extreme(builtin: Callable[..., Any], choose: Callable[..., Any], *args: Any, **options: Any) -> Any:
    items = args if len(args) != 1 else list(args[0])
    if options or not all(type(x) is Node or isinstance(x, g.NUMBERS) for x in items) or not has_symbols(items):
        return builtin(items, **options) if args else builtin()
    result = reduce(choose, items)
    return as_python(result) if any(type(x) in (int, float, bool) for x in items) else result


class NumberType(type):
    """A number type that takes a symbol, and else acts as the `real` one, even as a dtype."""

    real: type
    on_symbol: Callable[[Node], Value]

    def __instancecheck__(cls, x: Any) -> bool:
        return _by_example(isinstance, x, cls.real)

    def __subclasscheck__(cls, kind: type) -> bool:
        return issubclass(kind.real if isinstance(kind, NumberType) else kind, cls.real)

    def __eq__(cls, other: object) -> bool:
        return other is cls or cls.real == other

    def __hash__(cls) -> int:
        return hash(cls.real)

    def __call__(cls, *args: Any, **options: Any) -> Any:
        if len(args) != 1 or not has_symbols(args):
            return cls.real(*map(lower, args), **options)
        x = _item(args[0]) if cls.real in (int, float) else args[0]
        return cls.on_symbol(x) if type(x) is Node else cast(x, cls.real) if cls.real not in (int, float) else float(x)

    def __getattr__(cls, name: str) -> Any:
        return getattr(cls.real, name)


def _cast(real: type, on_symbol: Callable[[Node], Value]) -> type:
    return NumberType(real.__name__, (), {"real": real, "on_symbol": staticmethod(on_symbol), "dtype": np.dtype(real)})


class _Entries:
    """A list or tuple of numbers, or of rows of them, that a symbol may index."""

    kind: type

    def __getitem__(self, index: Any) -> Any:
        if not is_symbolic(index):
            return self.kind.__getitem__(self, index)  # type: ignore[index]
        if type(index) is Node:
            index = as_float(index)  # a boolean is no mask here
        found, row = np.array(self).view(Lookup)[index], self[0]
        if type(found) is Node:
            return as_python(found)
        if type(index) is slice:
            return self.kind(_like(row, x) for x in found)
        return _like(row, found)


def _like(row: Any, found: Any) -> Any:
    return type(row)(map(_like, row, found)) if type(row) in (list, tuple) else as_python(found)


class IndexedList(_Entries, list[Any]):
    kind = list


class IndexedTuple(_Entries, tuple[Any, ...]):
    kind = tuple


def is_table(x: Any) -> bool:
    first = x[0]
    while type(first) in (list, tuple, np.ndarray) and np.size(first) and np.ndim(first):
        first = first[0]
    return isinstance(first, g.NUMBERS) and np.array(x).dtype.kind in "fiub"


class Proxy:
    """A module or an object whose attributes are seen through a `Rebinder`."""

    def __init__(self, target: Any, rebind: Callable[[Any], Any]) -> None:
        self.__dict__.update(_target=target, _rebind=rebind)

    def __getattr__(self, name: str) -> Any:
        if isinstance(member := getattr(type(self._target), name, None), property) and member.fget:
            return self._rebind(member.fget)(self)
        return self._rebind(getattr(self._target, name))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._target)

    def __call__(self, *args: Any, **options: Any) -> Any:
        return self._rebind(self._target.__call__)(*args, **options)

    def __eq__(self, other: object) -> bool:
        return bool(self._target == (other._target if type(other) is Proxy else other))

    def __hash__(self) -> int:
        return hash(self._target)


class Ufunc:
    def __init__(self, ufunc: np.ufunc) -> None:
        self.ufunc = ufunc

    def __call__(self, *args: Any, **options: Any) -> Any:
        lists = lambda x: wrap(promoted(np.array(x))) if isinstance(x, list | tuple) and has_symbols(x) else x
        return self.ufunc(*map(lists, args), **options)

    def __getattr__(self, name: str) -> Any:
        member = getattr(self.ufunc, name)
        return Ufunc(member) if callable(member) else member


BUILTINS = {
    "float": _cast(float, lambda x: as_python(as_float(x))),
    "int": _cast(int, python_integer),
    "min": partial(_extreme, min, g.minimum),
    "max": partial(_extreme, max, g.maximum),
    "isinstance": partial(_by_example, isinstance),
    "hasattr": partial(_by_example, hasattr),
    "type": _type,
}
STAND_INS: dict[int, Any] = {
    **{id(getattr(builtins, name)): x for name, x in BUILTINS.items()},
    **{id(f): partial(_math, f) for name in _MATH if (f := getattr(math, name, None))},
    **{id(f): partial(_convert, f) for f in (np.array, np.asarray, np.asanyarray, np.ascontiguousarray)},
    **{
        id(f): partial(lambda f, *args, **options: fresh(f(*args, **options)), f)
        for f in (np.zeros, np.ones, np.empty, np.eye, np.identity, np.arange)
    },
    id(np.full): full,
    id(np.float64): _cast(np.float64, as_float),
    id(np.int64): _cast(np.int64, as_whole),
    id(np.isscalar): partial(_by_example, np.isscalar),
    id(operator.index): lambda x: x if type(x) is Node else operator.index(x),
}
