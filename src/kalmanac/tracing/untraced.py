"""Run a model function as plain Python: to check its traced form, or in place of one."""

from __future__ import annotations

import linecache
import math
import pickle
import sys
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..compiler.callback import Callback
from ..compiler.graph import Value
from ..errors import ModelError, SlowModelWarning
from ..model.distribution import Distribution
from ..model.gaussian import Gaussian
from ..model.model import CLOCK, ModelFunction
from ..model.space import Space
from .differencing import AtState, Differencing
from .expression import Arrays, Expression, Leaves, Reader
from .fingerprint import random_states
from .probes import Probe, ProbeArguments
from .readers import in_space, plain_values

_PACKAGE = str(Path(__file__).parents[1])


class Impure(ModelError):
    """A function's result does not follow from its arguments."""


class Indexable(np.float64):
    """A float that serves as an index if it is whole, as do the results of arithmetic on it."""

    def __index__(self) -> int:
        if not self.is_integer():
            raise IndexError(f"an index must be a whole number, not {self}")
        return int(self)


def _staying_indexable(operator: Callable[..., object]) -> Callable[..., object]:
    return lambda *operands: Indexable(x) if type(x := operator(*operands)) is np.float64 else x


_ARITHMETIC = "add radd sub rsub mul rmul mod rmod floordiv rfloordiv truediv pow neg abs"
for _name in _ARITHMETIC.split():
    setattr(Indexable, f"__{_name}__", _staying_indexable(getattr(np.float64, f"__{_name}__")))


class _Indexables(np.ndarray):
    def __getitem__(self, index: Any) -> Any:
        return Indexable(x) if type(x := super().__getitem__(index)) is np.float64 else x


def _as_float(name: str, value: np.ndarray) -> Any:
    return np.array(value)[()]


def _as_indexable(name: str, value: np.ndarray) -> Any:
    return np.array(value).view(_Indexables)[()]


def _as_integer(name: str, value: np.ndarray) -> Any:
    whole = name not in CLOCK and not np.any(value % 1)
    return np.array(value, int)[()] if whole else _as_indexable(name, value)


class PythonFunction:
    """A user's function on numbers. It cannot be frozen, so it keeps what it gave at some probes."""

    def __init__(self, function: ModelFunction, name: str, domain: Space) -> None:
        self.function, self.name, self.domain = function, name, domain
        self.space: Space | None = None  # of its readings, if a trace has proved angles among them
        self.record: list[tuple[Probe, np.ndarray | None]] = []

    def __getstate__(self) -> dict[str, object]:
        import cloudpickle

        return vars(self) | {"function": cloudpickle.dumps(self.function)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, function=pickle.loads(state["function"]))

    def __call__(self, x: np.ndarray, arguments: ProbeArguments) -> Any:
        """Its result at flat coordinates. It gets copies, which it may change."""
        result = self._call(x, arguments)
        return result if self.space is None else in_space(result, self.space)

    def _call(self, x: np.ndarray, arguments: ProbeArguments) -> Any:
        """Inputs are floats. If that fails, one may be meant as an index, or as an array of them."""
        if not arguments:
            return self.function(self.domain.present(x))
        for form in _as_float, _as_indexable:
            try:
                return self.function(self.domain.present(x), **{key: form(key, v) for key, v in arguments.items()})
            except (IndexError, TypeError):
                continue
        return self.function(self.domain.present(x), **{key: _as_integer(key, v) for key, v in arguments.items()})

    def first_result(self, probes: list[Probe], read: Callable[[Any], object] = lambda result: result) -> Any:
        """What `read` makes of its result at the first probe where both work."""
        for probe in probes:
            try:
                with np.errstate(all="ignore"):
                    return read(self(*probe))
            except Exception as error:
                failure = error
        cause = str(failure) if isinstance(failure, ModelError) else f"{type(failure).__name__}: {failure}"
        raise ModelError(f"{self.name} fails at the prior's mean: {cause}") from failure

    def _summary(self, probe: Probe) -> np.ndarray | None:
        try:
            with np.errstate(all="ignore"):
                return _summary(self(*probe))
        except Exception:
            return None

    def require_pure(self, probes: list[Probe]) -> None:
        generators = random_states(self.function)
        for probe in probes:
            if (first := self._summary(probe)) is not None:
                if all(_same(first, self._summary(probe)) for _ in "12") and generators == random_states(self.function):
                    return
                raise Impure(
                    f"{self.name} draws random numbers or keeps state, but it must be a pure function: "
                    "return the noise as the distribution's spread"
                )

    def make_record(self, probes: list[Probe]) -> None:
        self.record = self.record or [(probe, self._summary(probe)) for probe in probes]

    def require_unchanged(self) -> None:
        if not all(_same(before, self._summary(probe)) for probe, before in self.record):
            raise changed(self.name)


def changed(name: str) -> ModelError:
    return ModelError(
        f"{name} has changed since this run, through a global, a closure or an array that it reads: run it again, or "
        "give the function its own copy of the value, as in `lambda x, gain=gain: ...`"
    )


def _same(a: np.ndarray | None, b: np.ndarray | None) -> bool:
    if a is None or b is None:
        return a is b
    return a.shape == b.shape and np.allclose(a, b, rtol=1e-13, atol=0, equal_nan=True)


def _summary(result: object) -> np.ndarray:
    """Numbers that tell one result from another, and are few even for a large state."""
    if not isinstance(result, Distribution):
        return np.array(plain_values(result)[1], float)
    if type(result) is Gaussian:
        weights, columns, _ = result.spread
        mixed = () if columns is None else columns @ np.cos(np.arange(result.space.dims))
        return np.concatenate([result.centre, weights, mixed])
    parts = [np.full(result.space.size, 0.3)]
    with suppress(ModelError):  # a distribution need not have both methods
        parts.append(np.ravel(result.draw(SimpleNamespace(normal=lambda: 0.3, uniform=lambda: 0.3))))
    with suppress(ModelError):
        parts += [np.ravel(result.log_density(np.array(x, float))) for x in (parts[-1], parts[-1] + 0.7)]
    return np.concatenate(parts).astype(float)


class PythonView:
    """A function and its reader on one flat vector: the state, the arguments, then the extras."""

    def __init__(self, python: PythonFunction, reader: Reader, probes: list[Probe]) -> None:
        self.python, self.reader, self.domain = python, reader, python.domain
        self.general = self.domain.dims <= 8
        self.arguments = {name: x.shape for name, x in probes[0].arguments.items()}
        self.kinds: list[str] = []
        self.probes = probes[:2]
        self.space, arrays = python.first_result(probes, self._try)
        self.shapes = [None if x is None else np.shape(x) for x in arrays]

    def _try(self, result: object) -> tuple[Space, Arrays]:
        def take(kind: str) -> Value:
            self.kinds.append(kind)
            return self.reader.probe(kind)

        self.kinds.clear()
        return self.reader(result, take, self.general)

    def expression(self) -> Expression:
        """One that calls back here."""
        view = Expression(self.python.name, Leaves(self.domain, self.arguments))
        view.space = self.space
        view.arrays = tuple(None if shape is None else np.zeros(shape) for shape in self.shapes)
        view.extras = [(kind, view.graph.symbol()) for kind in self.kinds]
        view.opaque = view.tables.add(Callback(self.values)), view.tables.add(Callback(self.slopes))
        view.identify()
        return view

    def _split(self, given: np.ndarray) -> tuple[np.ndarray, ProbeArguments, list[float]]:
        start, arguments = self.domain.size, {}
        for name, shape in self.arguments.items():
            end = start + math.prod(shape)
            arguments[name] = given[start:end].reshape(shape)
            start = end
        return given[: self.domain.size], arguments, given[start:].tolist() if self.kinds else []

    def _read(self, result: object, extras: list[float], general: bool) -> Arrays:
        if not extras:
            return self.reader(result, self.reader.probe, general)[1]
        rest = iter(extras)
        return self.reader(result, lambda kind: next(rest, self.reader.probe(kind)), general)[1]

    def _first_array(self, arguments: ProbeArguments, extras: list[float]) -> AtState:
        """As a function of the state. No layout changes it, so it is read in the quickest."""
        return lambda x: self._read(self.python(x, arguments), extras, general=False)[0]

    def _whole(self, x: np.ndarray, arguments: ProbeArguments, extras: list[float]) -> list[np.ndarray]:
        arrays = self._read(self.python(x, arguments), extras, self.general)
        if [None if array is None else array.shape for array in arrays] != self.shapes:
            raise ModelError("it must return the same size, and the same kind of spread, on every call")
        return [array for array in arrays if array is not None]

    @np.errstate(all="ignore")
    def values(self, given: np.ndarray) -> np.ndarray:
        return np.concatenate(self._whole(*self._split(given)), axis=None)

    @cached_property
    def _differencing(self) -> Differencing:
        probes = [(self._first_array(probe.arguments, []), probe.state) for probe in self.probes]
        return Differencing(self.domain, self.space, probes)

    @np.errstate(all="ignore")
    def slopes(self, given: np.ndarray) -> np.ndarray:
        """The `values`, and then the Jacobian of the first array. The steps of its differences come last in `given`."""
        dims = self.domain.dims
        x, arguments, extras = self._split(given[:-dims])
        arrays = self._whole(x, arguments, extras)
        jacobian = self._differencing.jacobian(self._first_array(arguments, extras), x, arrays[0], given[-dims:])
        return np.concatenate([*arrays, jacobian], axis=None)


def warn_slow(name: str, failure: BaseException) -> None:
    """One warning, which points at the line of the user's code that could not be traced."""
    frames = traceback.extract_tb((failure.__cause__ or failure).__traceback__)
    foreign = [f for f in frames if not f.filename.startswith(_PACKAGE)]
    own = [f for f in foreign if "site-packages" not in f.filename and not f.filename.startswith(sys.base_prefix)]
    where = ""
    for frame in own[-1:] or foreign[:1]:
        line = linecache.getline(frame.filename, frame.lineno or 0).strip()
        where = f" at {frame.filename}, line {frame.lineno}" + f": `{line}`" * bool(line)
    message = f"{name} runs as Python, which is far slower, because it cannot be compiled{where} ({failure})"
    warnings.warn(message, SlowModelWarning, stacklevel=user_level())


def user_level() -> int:
    """The `stacklevel` at which the caller's warning points at the user's code."""
    frames = traceback.walk_stack(sys._getframe(1))
    return 1 + next((i for i, (frame, _) in enumerate(frames) if not frame.f_code.co_filename.startswith(_PACKAGE)), 0)
