"""Arrays in a traced function: of symbols, which ufuncs turn into a graph, and of constants that a symbol indexes.

An array of symbols is of objects. It stands for one of floats, of booleans if all that it holds are, or perhaps of
integers if all that it holds may be.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from . import graph as g
from .arrays import MOST_UNROLLED, matmul
from .graph import Node, Value, select
from .indexing import gather, is_symbolic, scatter
from .refusal import attempt, refuse, runs_users_code
from .scalars import UFUNCS, apply, as_float, as_python, as_whole, is_bool, may_be_whole

_MOST_WRITABLE = 100_000  # constants in a new array that is kept as objects, in case symbols are written into it
_MOST_MASKED = 4  # symbols in a mask that selects, each of which doubles the paths
_OPTIONS = {"axis", "keepdims", "initial", "dtype", "where"}


def has_symbols(x: Any) -> bool:
    if isinstance(x, np.ndarray):
        return (plain := np.asarray(x)).dtype == object and Node in map(type, plain.flat)
    return type(x) is Node or (isinstance(x, list | tuple) and any(map(has_symbols, x)))


def objects(x: Any) -> np.ndarray:
    """A plain array of Python objects, which NumPy will not dispatch back here."""
    return np.asarray(x, object)


def each(function: Callable[..., Value], *operands: Any) -> np.ndarray:
    """A function of scalars over arrays, as plain objects."""
    return objects(np.frompyfunc(function, len(operands), 1)(*map(objects, operands)))


def wrap(x: Any) -> Any:
    if isinstance(x, np.ndarray) and x.dtype == object:
        return x.view(Symbols) if x.ndim else np.asarray(x).item()
    return type(x)(map(wrap, x)) if type(x) in (list, tuple) else x


def lower(x: Any) -> Any:
    """As plain arrays: of numbers where there is no symbol, and else of objects."""
    if isinstance(x, Symbols) and not has_symbols(x):
        return np.asarray(x, bool if holds_bools(x) else float)
    if type(x) is Node or isinstance(x, Symbols | Lookup):
        return np.asarray(x)
    return type(x)(item if type(item) is Node else lower(item) for item in x) if type(x) in (list, tuple) else x


def fresh(x: Any) -> Any:
    """A new array of numbers, in a form that symbols may index, and be written into if it is of floats."""
    if type(x) is not np.ndarray or not x.ndim or x.dtype.kind not in "fiub":
        return x
    return x.astype(object).view(Symbols) if x.dtype == float and x.size <= _MOST_WRITABLE else x.view(Lookup)


def holds_bools(x: Any) -> bool:
    array = np.asarray(x)
    return array.dtype == bool or (array.dtype == object and bool(array.size) and all(map(is_bool, array.flat)))


def _holds_floats(array: np.ndarray) -> bool:
    return all(type(x) is float or (type(x) is Node and x.kind == g.FLOAT) for x in array.flat)


def may_hold_integers(x: Any) -> bool:
    return all(map(may_be_whole, np.asarray(x).flat)) and has_symbols(x) and not holds_bools(x)


def promoted(array: np.ndarray) -> np.ndarray:
    """An array of objects whose entries are of one type, as NumPy would have made them."""
    if _holds_floats(array) or holds_bools(array):
        return array
    if not all(type(x) is Node or isinstance(x, g.NUMBERS) for x in array.flat):
        return array
    whole = all(map(may_be_whole, array.flat)) and has_symbols(array)
    convert = (lambda x: as_whole(x) if is_bool(x) else x) if whole else as_float
    if array.flags.writeable:
        array[...] = each(convert, array)  # in place, since it may be a view that is written to later
    return array


def cast(x: Any, dtype: Any) -> Any:
    """A copy of symbols as another type."""
    if (kind := np.dtype(dtype)) in (object, float):
        return wrap(objects(x).copy() if kind.kind == "O" else each(as_float, x))
    if not has_symbols(x):
        return fresh(lower(x).astype(kind))
    if kind not in (bool, np.int64, np.int32):
        refuse(f"{kind} has no compiled form")
    return wrap(each(as_whole if kind.kind == "i" else lambda item: g.convert(item, g.BOOL), x))


def product(a: Any, b: Any) -> Any:
    """`a @ b`. A matrix of constants stays as numbers."""
    if holds_bools(a) and holds_bools(b):
        refuse("a product of boolean arrays has no compiled form")
    a, b = (np.asarray(lower(x)) for x in (a, b))
    a, b = (x if x.dtype != object or _holds_floats(x) else each(as_float, x) for x in (a, b))
    if not {a.dtype.kind, b.dtype.kind} <= set("Ofiub"):
        refuse("a product of other than real numbers has no compiled form")
    if (a.ndim, b.ndim) in ((2, 1), (1, 2)):
        return wrap(matmul(a, b) if a.ndim == 2 else matmul(b.T, a))
    if a.ndim == b.ndim == 2 and max(a.size, b.size) > MOST_UNROLLED:
        if a.size < b.size:
            return product(b.T, a.T).T
        return wrap(np.column_stack([matmul(a, column) for column in b.T]))
    return wrap(objects(a) @ objects(b))


def _elementwise(ufunc: np.ufunc, *operands: Value) -> Value:
    if Node in map(type, operands):
        return apply(ufunc.__name__, *operands)
    with np.errstate(all="ignore"):
        return ufunc(*operands).item()


def _on_symbols(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
    name, dtype = ufunc.__name__, options.pop("dtype", None)
    if options.pop("where", True) is not True or options.keys() - _OPTIONS or np.dtype(dtype) not in (float, object):
        refuse(f"these options of {name} have no compiled form")
    if name == "matmul" and not options:
        return product(*inputs)
    if name in ("matvec", "vecmat", "vecdot") and not options and not any(map(holds_bools, inputs)):
        return ufunc(*map(objects, inputs))
    if name not in UFUNCS:
        refuse(f"{name} has no compiled form")
    if method == "__call__" and dtype is None and not any(isinstance(x, np.ndarray | list | tuple) for x in inputs):
        return apply(name, *inputs)
    if name in ("add", "subtract", "multiply") and method == "__call__" and not options:
        operands = list(map(objects, inputs))
        if all(map(_holds_floats, operands)):  # the commonest case, for which NumPy's own loop will do
            return ufunc(*operands)
    loop: Any = np.frompyfunc(partial(_elementwise, ufunc), ufunc.nin, 1, identity=None)
    if method == "at":
        if not isinstance(inputs[0], Symbols) or holds_bools(inputs[0]) or may_hold_integers(inputs[0]):
            refuse("it writes a symbol into an array that is not of floats, or that it did not make")
        return loop.at(objects(inputs[0]), inputs[1], *map(objects, inputs[2:]))
    arrays = [x if method == "reduceat" and i else promoted(objects(x)) for i, x in enumerate(inputs)]
    if method not in ("__call__", "outer") and name.startswith("logical"):
        arrays[0] = objects(cast(arrays[0], bool))
    elif dtype is not None or (method not in ("__call__", "outer") and name in ("add", "multiply")):
        arrays[0] = each(as_float, arrays[0])
    return getattr(loop, method)(*arrays, **options)


def _array_ufunc(_: Any, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None, **options: Any) -> Any:
    if has_symbols((inputs, *options.values())) or method == "at":
        result = wrap(_on_symbols(ufunc, method, inputs, options))
    else:
        if options.get("where", True) is not True and out is not None:
            refuse("where= with out= has no compiled form")
        options = {name: lower(x) for name, x in options.items() if name != "dtype" or x != np.dtype(object)}
        result = fresh(getattr(ufunc, method)(*map(lower, inputs), **options))
    if out is None:
        return result
    if len(out) > 1:
        refuse("out= of two arrays has no compiled form")
    out[0][...] = result
    return out[0]


def _array_function(_: Any, function: Callable[..., Any], types: Any, args: Any, options: Any) -> Any:
    return Symbols.dispatch(function, args, options)


def _is_mask(index: Any) -> bool:
    return isinstance(index, Symbols) and holds_bools(index)


def _get(array: np.ndarray, index: Any) -> Any:
    if _is_mask(index) and sum(type(x) is Node for x in objects(index).flat) <= _MOST_MASKED:
        return array[objects(index).astype(bool)]
    return wrap(gather(np.asarray(array), index))


def dtype_of(x: Any) -> np.dtype:
    return (
        refuse("its dtype may be an integer's") if may_hold_integers(x) else np.dtype(bool if holds_bools(x) else float)
    )


class Symbols(np.ndarray):
    """An array of nodes and numbers."""

    __array_ufunc__ = _array_ufunc
    __array_function__ = _array_function  # type: ignore[assignment]
    dispatch: Callable[..., Any]  # see `routines`

    @property
    def dtype(self) -> np.dtype:
        """To the user's code, that of the array that it stands for."""
        return dtype_of(self) if attempt.get() and runs_users_code(sys._getframe(1)) else np.dtype(object)

    def __getitem__(self, index: Any) -> Any:
        return _get(self, index) if type(index) is not int and is_symbolic(index) else super().__getitem__(index)

    def __setitem__(self, index: Any, value: Any) -> None:
        if may_hold_integers(self) and not all(map(may_be_whole, objects(value).flat)):
            refuse("it writes into an array that may be of integers")
        values, array = objects(cast(value, bool if holds_bools(self) else float)), objects(self)
        if not is_symbolic(index):
            array[index] = values if values.ndim else values.item()
        elif not _is_mask(index):
            scatter(array, index, values)
        elif values.size == 1 and index.shape == self.shape:
            array[...] = each(select, index, values, array)
        else:
            refuse("the shape of what it selects depends on a symbol")

    def astype(self, dtype: Any, *_: Any, copy: bool = True, **__: Any) -> Any:  # type: ignore[override]
        return cast(self, dtype) if copy or np.dtype(dtype) != dtype_of(self) else self

    def fill(self, value: Any) -> None:
        self[...] = value

    def sort(self, axis: Any = -1, *args: Any, **options: Any) -> None:
        self[...] = np.sort(self, axis, *args, **options)

    def tolist(self) -> Any:
        return each(as_python, self).tolist()

    def item(self, *place: Any) -> Any:
        return as_python(objects(self).item(*place))


class Lookup(np.ndarray):
    """An array of numbers that a symbol may index."""

    def __getitem__(self, index: Any) -> Any:
        return _get(self, index) if type(index) is not int and is_symbolic(index) else super().__getitem__(index)

    def __array_wrap__(self, array: np.ndarray, context: Any = None, return_scalar: bool = False) -> Any:
        return array.view(Lookup) if array.ndim else array[()]

    def copy(self, order: Any = "C") -> Any:
        return fresh(np.array(self, order=order))

    def searchsorted(self, *args: Any, **options: Any) -> Any:
        return Symbols.dispatch(np.searchsorted, (self, *args), options)

    def dot(self, other: Any, out: Any = None) -> Any:
        return Symbols.dispatch(np.dot, (self, other), {} if out is None else {"out": out})


def _as_function(name: str) -> Callable[..., Any]:
    return lambda x, *args, **options: getattr(np, name)(x, *args, **options)


def _on_array(name: str) -> Callable[..., Any]:
    return lambda x, *args, **options: wrap(getattr(objects(x).view(Symbols), name)(*args, **options))


def _for_users(answer: Callable[[Node], Any], name: str) -> property:
    """An attribute of a symbol that NumPy must not see, or it would take the symbol for one of its own numbers."""

    def get(x: Node) -> Any:
        if attempt.get() and runs_users_code(sys._getframe(1)):
            return answer(x)
        raise AttributeError(name)

    return property(get)


def _unmodelled(name: str) -> Callable[..., Any]:
    return lambda *_, **__: refuse(f"{name} has no compiled form")


def _install() -> None:
    """NumPy's methods mean what its functions do, and on an array of objects `np.sin(x)` calls each element's `sin`."""
    for name in ("any", "all", "argmax", "argmin", "argsort", "dot", "mean", "round", "std", "take", "trace", "var"):
        setattr(Symbols, name, _as_function(name))
    for name in ("argpartition", "byteswap", "choose", "partition", "put", "searchsorted", "tobytes"):
        setattr(Symbols, name, _unmodelled(name))
    members: dict[str, Any] = {name: (lambda *xs, name=name: apply(name, *xs)) for name in UFUNCS}
    members |= {name: _on_array(name) for name in ("astype", "flatten", "item", "ravel", "reshape", "tolist")}
    members |= {name: _as_function(name) for name in ("all", "any", "clip", "max", "mean", "min", "round", "sum")}
    members |= dict.fromkeys(("copy", "squeeze", "conj"), lambda x: x)
    members |= {"__array_ufunc__": _array_ufunc, "__array_function__": _array_function, "array_type": Symbols}
    members |= {"real": property(lambda x: x), "imag": property(lambda x: 0.0), "T": property(lambda x: x)}
    members["dtype"] = _for_users(dtype_of, "dtype")
    for name in dir(np.float64):
        if not (name.startswith("_") or name in members or hasattr(Node, name)):
            members[name] = _for_users(_unmodelled(name), name)
    for name, member in members.items():
        setattr(Node, name, member)


_install()
