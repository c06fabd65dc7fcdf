"""Copies of functions in which `math`, the builtins, NumPy and constant arrays take symbols. Nothing is patched."""

import builtins
import math
import operator
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial, wraps
from types import CellType, CodeType, FrameType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from .graph import Node
from .refusal import Refusal, attempt, catches, is_users
from .routines import dispatch
from .standins import BUILTINS, STAND_INS, IndexedList, IndexedTuple, NumberType, Proxy, Ufunc, is_table
from .symbols import Lookup, Symbols

_AS_THEY_ARE: set[type] = {float, int, bool, str, type(None), np.float64}
_AS_THEY_ARE |= {Node, Symbols, Lookup, Proxy, IndexedList, IndexedTuple, NumberType}
_MOST_COPIED = 10_000
# Special methods that a proxy forwards, or that do not matter to it.
_HARMLESS = {"init", "post_init", "repr", "str", "eq", "hash", "call", "setattr", "delattr", "getstate", "setstate"}
_HARMLESS |= {"replace", "annotate", "annotate_func"}


@lru_cache(256)
def _is_plain_class(kind: type) -> bool:
    """Whether its instances are the user's, and are used only through their attributes."""
    bases = kind.__mro__[:-1]
    specials = {name[2:-2] for base in bases for name, x in vars(base).items() if name[:2] == "__" and callable(x)}
    return bool(bases) and all(is_users(base.__module__) for base in bases) and specials <= _HARMLESS


@lru_cache(1024)
def _names(code: CodeType) -> frozenset[str]:
    return frozenset(code.co_names).union(*(_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


@lru_cache(1024)
def _catches_anywhere(code: CodeType) -> bool:
    return catches(code) or any(_catches_anywhere(inner) for inner in code.co_consts if isinstance(inner, CodeType))


def _watched(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function with an `except`: an error that it meets may be due to a symbol, so that spoils the trace."""

    def on_event(frame: FrameType, event: str, detail: Any) -> Any:
        current, doubtful = attempt.get(), (TypeError, ValueError, AttributeError, ArithmeticError, RuntimeError)
        if event == "exception" and current and issubclass(detail[0], doubtful):
            current.spoilt = current.spoilt or Refusal(f"it may have caught {detail[1]!r}").with_traceback(detail[2])
        return on_event

    def on_call(frame: FrameType, event: str, detail: Any) -> Any:
        return on_event if is_users(frame.f_globals.get("__name__")) and catches(frame.f_code) else None

    @wraps(function)
    def watched(*args: Any, **options: Any) -> Any:
        if current := attempt.get():
            current.catching = True
        debugger = sys.gettrace()
        sys.settrace(on_call)
        try:
            return function(*args, **options)
        finally:
            sys.settrace(debugger)

    return watched


class Rebinder:
    """Maps each value that a function refers to onto its symbolic counterpart, and follows the user's helpers."""

    def __init__(self) -> None:
        self.copies: dict[int, tuple[Any, Any]] = {}  # each original, kept so that its id stays its own, and its copy
        self.builtins = vars(builtins) | BUILTINS | {"__import__": lambda *args: self(__import__(*args))}

    def __call__(self, x: Any) -> Any:
        if type(x) in _AS_THEY_ARE:
            return x
        if (found := STAND_INS.get(id(x))) is not None:
            return found
        if id(x) not in self.copies:
            self.copies[id(x)] = x, x  # for a container that holds itself
            self.copies[id(x)] = x, self._counterpart(x)
        return self.copies[id(x)][1]

    def _counterpart(self, x: Any) -> Any:
        kind: Any = type(x)
        if kind is FunctionType:
            return self._copy(x) if is_users(x.__module__) else x
        if kind is np.ndarray:
            return x.view(Lookup) if x.ndim and x.dtype.kind in "fiub" else x
        if kind is np.ufunc:  # these look for symbols in arrays, but not in lists
            return Ufunc(x)
        if isinstance(x, ModuleType):
            return Proxy(x, self) if x in (math, np, np.linalg, operator) or is_users(x.__name__) else x
        if isinstance(x, type):
            return x
        if kind is type(np.clip):
            return (lambda *args, **options: dispatch(x, args, options)) if "numpy" in str(x.__module__) else x
        if isinstance(x, list | tuple | dict):
            return self._container(x)
        if hasattr(kind, "rebound"):  # an object of ours that holds a user's function
            return x.rebound(self)
        if kind is partial:
            return partial(self(x.func), *map(self, x.args), **{k: self(v) for k, v in x.keywords.items()})
        if kind is MethodType and is_users(getattr(x.__func__, "__module__", "builtins")):
            owner = self(x.__self__)
            is_raw = owner is x.__self__ and type(owner) is not Proxy and not isinstance(owner, type | tuple)
            return MethodType(self(x.__func__), Proxy(owner, self) if is_raw else owner)
        if kind is SimpleNamespace or _is_plain_class(kind):
            return Proxy(x, self)
        return (
            self(x.__call__)
            if is_users(kind.__module__) and type(x.__call__ if callable(x) else x) is MethodType
            else x
        )

    def _container(self, x: Any) -> Any:
        """A copy, so that nothing of the trace is left in the user's own."""
        kind = type(x)
        if kind in (list, tuple) and x:
            with suppress(ValueError):  # it is ragged
                if is_table(x):
                    return (IndexedList if kind is list else IndexedTuple)(x)
        if len(x) > _MOST_COPIED or not (kind in (list, tuple, dict) or hasattr(kind, "_make")):
            return x
        if kind is dict:
            return {key: self(value) for key, value in x.items()}
        return getattr(kind, "_make", kind)(map(self, x))

    def _copy(self, function: FunctionType) -> Callable[..., Any]:
        scope: dict[str, Any] = {"__builtins__": self.builtins, "__name__": function.__module__}
        cells = tuple(CellType() for _ in function.__closure__ or ())
        copy = FunctionType(function.__code__, scope, function.__name__, None, cells)
        vars(copy).update(vars(function))
        outer = _watched(copy) if _catches_anywhere(function.__code__) else copy
        self.copies[id(function)] = function, outer  # it may call itself
        for name in _names(function.__code__) & function.__globals__.keys():
            scope[name] = self(function.__globals__[name])
        for cell, original in zip(cells, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # a variable not yet assigned
                cell.cell_contents = self(original.cell_contents)
        copy.__defaults__ = tuple(map(self, function.__defaults__ or ()))
        copy.__kwdefaults__ = {name: self(x) for name, x in (function.__kwdefaults__ or {}).items()}
        return outer
