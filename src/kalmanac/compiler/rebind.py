"""Copies of functions in which `math`, `float` and NumPy's constructors accept symbols. No module is patched."""

import builtins
import math
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial, reduce
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from . import graph as g
from .symbols import Symbols, dispatch, has_symbols, length, lower, objects, wrap

_CONSTRUCTORS = "array asarray asanyarray ascontiguousarray zeros ones empty full eye identity zeros_like ones_like"
_MAKERS = [getattr(np, name) for name in (*_CONSTRUCTORS.split(), "empty_like", "full_like", "diag", "copy")]
_LIBRARIES = {"numpy", "scipy", "pandas", "numba", "jax", "torch", "kalmanac", *sys.stdlib_module_names}
_MATH: dict[str, Callable[..., Any]] = {
    **{name: partial(g.call, name) for name in g.FUNCTIONS},
    **{name: getattr(np, name) for name in ("log2", "log10", "exp2", "radians", "degrees", "isnan", "isfinite")},
    "pow": g.power,
    "log": lambda x, base=None: np.log(x) if base is None else np.log(x) / np.log(base),
    "hypot": lambda *xs: length(g.total(x * x for x in xs)),
    "dist": lambda p, q: length(g.total((a - b) ** 2 for a, b in zip(p, q, strict=True))),
    "fsum": g.total,
}


def _make(maker: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """Call an array constructor so that symbols may go into its result, now or later."""
    if has_symbols(args):
        args = tuple(x for x in args if x is not _Float and x is not _Float64)
        options.pop("dtype", None)
    result = maker(*map(lower, args), **options)
    return wrap(objects(result)) if result.dtype.kind in "fO" else result


def _extreme(builtin: Callable[..., Any], choose: Callable[..., Any], *args: Any, **options: Any) -> Any:
    if options or not has_symbols(args):
        return builtin(*args, **options)
    return reduce(choose, args if len(args) > 1 else args[0])


class _Cast(type):
    def __instancecheck__(cls, x: Any) -> bool:
        return isinstance(x, float | g.Node)

    def __call__(cls, x: Any = 0.0) -> Any:
        x = x.item() if isinstance(x, Symbols) else x
        return g.convert(x, g.FLOAT)


class _Float(metaclass=_Cast):
    dtype = np.dtype(float)  # so that NumPy still takes it as a dtype


class _Float64(_Float):
    pass


class _Proxy:
    """A module or an object whose attributes are seen through a `Rebinder`."""

    def __init__(self, target: Any, rebind: "Rebinder") -> None:
        self.__dict__.update(_target=target, _rebind=rebind)

    def __getattr__(self, name: str) -> Any:
        return self._rebind(getattr(self._target, name))


def _is_users(x: Any) -> bool:
    name = x.__name__ if isinstance(x, ModuleType) else getattr(x, "__module__", None)
    return (name or "").partition(".")[0] not in _LIBRARIES


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


class Rebinder:
    """Maps each value that a function refers to onto its symbolic counterpart, and follows the user's helpers."""

    def __init__(self) -> None:
        self.copies: dict[FunctionType, FunctionType] = {}
        self.builtins = vars(builtins) | {
            "float": _Float,
            "min": partial(_extreme, min, g.minimum),
            "max": partial(_extreme, max, g.maximum),
            "__import__": lambda *args: self(__import__(*args)),
        }

    def __call__(self, x: Any) -> Any:
        if isinstance(x, ModuleType):
            return _Proxy(x, self) if x in (math, np, np.linalg) or _is_users(x) else x
        if isinstance(x, type) or not callable(x):
            return _Float64 if x is np.float64 else x
        if any(x is maker for maker in _MAKERS):
            return partial(_make, x)
        if getattr(x, "__module__", None) == "math" and x.__name__ in _MATH:
            return lambda *args: (_MATH[x.__name__] if has_symbols(args) else x)(*args)
        if type(x) is type(np.where) or type(x) is type(np.clip):  # these look for symbols in arrays, but not in lists
            return (lambda *args, **options: dispatch(x, args, options)) if "numpy" in str(x.__module__) else x
        if hasattr(type(x), "rebound"):  # an object of ours that holds a user's function
            return x.rebound(self)
        if isinstance(x, partial):
            return partial(self(x.func), *map(self, x.args), **{k: self(v) for k, v in x.keywords.items()})
        if isinstance(x, MethodType):
            return MethodType(self(x.__func__), _Proxy(x.__self__, self)) if _is_users(x.__func__) else x
        if isinstance(x, FunctionType):
            return self.copy(x) if _is_users(x) else x
        return self(x.__call__) if isinstance(x.__call__, MethodType) and _is_users(type(x)) else x

    def copy(self, function: FunctionType) -> FunctionType:
        if function not in self.copies:
            scope: dict[str, Any] = {"__builtins__": self.builtins, "__name__": function.__module__}
            cells = tuple(CellType() for _ in function.__closure__ or ())
            copy = self.copies[function] = FunctionType(function.__code__, scope, function.__name__, None, cells)
            for name in _names(function.__code__) & function.__globals__.keys():
                scope[name] = self(function.__globals__[name])
            for cell, original in zip(cells, function.__closure__ or (), strict=True):
                with suppress(ValueError):  # a variable not yet assigned
                    cell.cell_contents = self(original.cell_contents)
            copy.__defaults__ = tuple(map(self, function.__defaults__ or ()))
            copy.__kwdefaults__ = function.__kwdefaults__
        return self.copies[function]
