"""Tell, without calling a model function, that it would trace as an earlier one did. In any doubt, say nothing.

A plain function has a fingerprint if every instruction in it is a listed one, and all that it can reach is numbers,
arrays, the pure parts of NumPy, `math`, this package's models, bare named tuples and other such functions. So has a
built-in model that holds only such things.
"""

import dis
import random
import sys
from collections.abc import Hashable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from ..model.space import Space

_PLAIN = {float, int, bool, str, type(None), np.float64, np.int64}
_LIBRARIES = {"numpy", "math", "kalmanac"}
_BUILTINS = {"abs", "all", "any", "bool", "divmod", "enumerate", "float", "int", "len", "list", "max", "min", "pow"}
_BUILTINS |= {"object", "range", "reversed", "round", "slice", "sum", "tuple", "zip"}
# Instructions that reach only the function's own variables, the names that it loads, and what those hold.
_INSTRUCTIONS = (  # by how their names begin
    *("LOAD_FAST", "LOAD_CONST", "LOAD_SMALL_INT", "LOAD_GLOBAL", "LOAD_DEREF", "LOAD_CLOSURE", "LOAD_ATTR"),
    *("LOAD_METHOD", "STORE_FAST", "STORE_DEREF", "STORE_SUBSCR", "STORE_SLICE", "DELETE_FAST"),
    *("BINARY_", "UNARY_", "COMPARE_OP", "IS_OP", "CONTAINS_OP", "TO_BOOL"),
    *("BUILD_", "UNPACK_", "LIST_", "DICT_", "MAP_ADD", "MAKE_FUNCTION", "MAKE_CELL", "SET_FUNCTION_ATTRIBUTE"),
    *("JUMP_", "POP_JUMP_", "GET_ITER", "FOR_ITER", "END_FOR", "POP_ITER", "RETURN_", "YIELD_VALUE", "RERAISE"),
    *("CALL", "PRECALL", "KW_NAMES", "PUSH_NULL", "COPY", "SWAP", "POP_TOP", "RESUME"),
    *("NOP", "NOT_TAKEN", "EXTENDED_ARG"),
)
_NUMPY_NAMES = set(dir(np))
_NUMPY_PURE = {"array", "asarray", "zeros", "ones", "empty", "full", "eye", "identity", "arange", "r_", "c_", "linalg"}
_NUMPY_PURE |= {"pi", "e", "inf", "nan", "newaxis", "float64", "int64", "dtype"}
_MOST = 4096  # numbers in a list, or in an array that is its own fingerprint
_MOST_HASHED = 1 << 18
_TUPLE_MEMBERS = {*vars(NamedTuple("Plain", [])), "__annotations__", "__firstlineno__", "__static_attributes__"}
_TUPLE_MEMBERS |= {"__orig_bases__", "__classdictcell__", "__annotations_cache__", "__annotate_func__"}


class _Doubt(Exception):
    pass


def fingerprint(function: Any, state: Space) -> Hashable:
    """Equal for functions that are sure to give equal results, or None."""
    try:
        return (_of(function, 8), _of_class(state.form)) if state.form else _of(function, 8)
    except (_Doubt, ValueError):  # the second is a variable not yet assigned
        return None


def _of(x: Any, depth: int) -> Any:
    kind = type(x)
    if kind in _PLAIN:
        return kind, x
    if kind is FunctionType:
        return _of_function(x, depth)
    if kind is np.ufunc and "vectorized" not in x.__name__:  # not `np.frompyfunc`'s
        return x
    if kind is Space:
        return x, x.form and _of_class(x.form)
    if isinstance(x, type):
        return _of_class(x)
    if kind is ModuleType and x.__name__ in _LIBRARIES:
        return x
    if kind is np.ndarray and x.dtype.kind in "fib" and x.size <= _MOST_HASHED:
        return x.shape, x.dtype, x.tobytes() if x.size <= _MOST else _digest(x)
    if isinstance(x, tuple | list) and depth and len(x) <= _MOST:
        return kind if kind in (tuple, list) else _of(kind, 0), *[_of(item, depth - 1) for item in x]
    if kind is dict and depth and len(x) <= _MOST:
        return kind, *[(_of(key, 0), _of(item, depth - 1)) for key, item in x.items()]
    if kind.__module__.startswith("kalmanac.model.") and hasattr(x, "__dict__") and not isinstance(x, float):
        return kind, _of(vars(x), depth)
    if kind is BuiltinFunctionType and x.__self__ is sys.modules["math"]:
        return x
    raise _Doubt


def _digest(array: np.ndarray) -> bytes:
    import hashlib

    return hashlib.sha256(array.tobytes()).digest()


def _of_function(function: FunctionType, depth: int) -> Any:
    scope, names = function.__globals__, _globals_of(function.__code__)
    if names is None or not depth or function.__dict__ or function.__kwdefaults__:
        raise _Doubt
    marks = [function.__code__]
    for name in names:
        if name not in scope and name not in _BUILTINS:
            raise _Doubt
        marks.append(_of(scope.get(name), depth - 1))
    for cell in function.__closure__ or ():
        marks.append(_of(cell.cell_contents, depth - 1))
    return *marks, function.__defaults__ and _of(function.__defaults__, depth)


def _of_class(kind: type) -> Hashable:
    """A class can be changed, so only one with nothing of the user's in it will do."""
    if kind.__module__.partition(".")[0] in _LIBRARIES:
        return kind
    if kind.__bases__ != (tuple,) or vars(kind).keys() - _TUPLE_MEMBERS != set(getattr(kind, "_fields", "?")):
        raise _Doubt
    return (kind, _of(defaults, 2)) if (defaults := kind.__new__.__defaults__) else kind


def _is_pure(attribute: str) -> bool:
    """Whatever it is an attribute of: an array, a named tuple, a distribution or one of `_LIBRARIES`."""
    if attribute.startswith("_"):
        return attribute in ("_replace", "_fields", "_make", "_asdict")
    if attribute in _NUMPY_NAMES and attribute not in _NUMPY_PURE:
        return type(vars(np).get(attribute)) in (np.ufunc, type(np.clip)) and not attribute.startswith("save")
    is_verb = attribute in sys.modules["kalmanac"].__all__ and attribute.islower() and attribute != "additive"
    return attribute != "sample" and not is_verb


@lru_cache(1024)
def _globals_of(code: CodeType) -> tuple[str, ...] | None:
    """The global names that code reads, or None if it is not understood whole."""
    steps = list(dis.get_instructions(code))
    inner = [_globals_of(each) for each in code.co_consts if isinstance(each, CodeType)]
    if None in inner or not all(step.opname.startswith(_INSTRUCTIONS) for step in steps):
        return None
    if not all(map(_is_pure, {step.argval for step in steps if step.opname in ("LOAD_ATTR", "LOAD_METHOD")})):
        return None
    own = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
    return tuple(sorted(own.union(*filter(None, inner))))


def _reach(function: object, depth: int = 3) -> Iterator[object]:
    """A function, and what it and its helpers refer to."""
    yield function
    if depth and type(function) is FunctionType:
        for cell in function.__closure__ or ():
            with suppress(ValueError):
                yield from _reach(cell.cell_contents, depth - 1)
        for x in (*map(function.__globals__.get, function.__code__.co_names), *(function.__defaults__ or ())):
            yield from _reach(x, depth - 1)
    elif isinstance(function, partial):
        yield from _reach(function.func, depth)


def lineage(function: Any) -> tuple[object, ...]:
    """The code of a function and of its helpers, whatever their numbers are."""
    return tuple(x.__code__ if type(x) is FunctionType else type(x) for x in _reach(function) if callable(x))


def random_states(function: object) -> str:
    """The states of the random generators that a function refers to."""
    states: list[Any] = []
    for x in _reach(function):
        if x is random or isinstance(x, random.Random):
            states.append(x.getstate())
        elif type(x) is FunctionType and "random" in x.__code__.co_names:
            states.append(np.random.get_state())
        elif type(x).__module__.startswith("numpy.random"):
            states.append(getattr(getattr(x, "bit_generator", getattr(x, "_bit_generator", None)), "state", None))
    return repr(states)
