"""Run a model function as plain Python: to check its traced form, or in place of one."""

import linecache
import sys
import traceback
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from ..compiler.graph import Value
from ..errors import ModelError, SlowModelWarning
from ..model.linearize import differences
from ..model.model import ModelFunction
from ..model.space import Space
from .expression import Arrays, Examples, Expression, Reader
from .fingerprint import random_states

_PACKAGE = str(Path(__file__).parents[1])


class Impure(ModelError):
    """A function's result does not follow from its arguments."""


class AsPython:
    """A function and its reader on one flat vector: the state, the arguments, then the extras."""

    def __init__(self, traced: Expression, function: ModelFunction, reader: Reader, general: bool) -> None:
        self.name, self.domain, self.function, self.reader, self.general = (
            traced.name,
            traced.domain,
            function,
            reader,
            general,
        )
        self.arguments = {name: x.shape for name, x in traced.arguments.items()}
        self.shapes: list[Any] = []

    def run(self, given: np.ndarray) -> Arrays:
        start, arguments, kinds = self.domain.size, {}, []
        for name, shape in self.arguments.items():
            size = int(np.prod(shape)) if shape else 1
            arguments[name], start = given[start : start + size].reshape(shape).copy()[()], start + size
        extras = iter(given[start:])

        def take(kind: str) -> Value:
            kinds.append(kind)
            return next(extras, self.reader.probe(kind))

        with np.errstate(all="ignore"):
            result = self.function(self.domain.present(given[: self.domain.size]), **arguments)
            self.space, arrays = self.reader(result, take, self.general)
        self.kinds = kinds
        return arrays

    def probe(self, space: Space, point: np.ndarray, examples: Examples) -> tuple[np.ndarray, Arrays]:
        """A run beside `point`, or else at it."""
        arguments = [first_usable(name, example).ravel() for name, example in examples.items()]
        for state in (space.beside(point), point):
            given, generators = np.concatenate([state, *arguments]), random_states(self.function)
            try:
                runs = [self.run(given) for _ in range(3)]
            except Exception as error:
                failure = error
                continue
            first, *rest = (self.reader.comparable(arrays).astype(float) for arrays in runs)
            repeats = all(np.array_equal(first, other, equal_nan=True) for other in rest)
            if not repeats or generators != random_states(self.function):
                raise Impure(
                    f"{self.name} draws random numbers or keeps state, but it must be a pure function: "
                    "return the noise as the distribution's spread"
                )
            return given, runs[0]
        cause = str(failure) if isinstance(failure, ModelError) else f"{type(failure).__name__}: {failure}"
        if isinstance(failure, IndexError | TypeError) and "integers" in cause and examples:
            cause += ". Inputs arrive as floats: look the values up beforehand and pass those, as in table[ids]"
        raise ModelError(f"{self.name} fails at the prior's mean: {cause}") from failure

    def values(self, given: np.ndarray) -> np.ndarray:
        arrays = self.run(given)
        if [None if x is None else np.shape(x) for x in arrays] != self.shapes:
            raise ModelError("it must return the same size, and the same kind of spread, on every call")
        return np.concatenate([np.ravel(array) for array in arrays if array is not None])

    def slopes(self, given: np.ndarray) -> np.ndarray:
        """The Jacobian of the first array. The state's variances come last in `given`."""
        size, dims = self.domain.size, self.domain.dims
        at = lambda x: self.run(np.concatenate([x, given[size:-dims]]))[0]
        return differences(at, self.domain, self.space, given[:size], given[-dims:]).ravel()


def first_usable(name: str, example: np.ndarray) -> np.ndarray:
    for value in example[0, :1000]:
        if np.isfinite(value).all() and (name != "dt" or value > 0):
            return np.asarray(value)
    return np.ones(example.shape[2:])


def warn_slow(name: str, failure: BaseException) -> None:
    """One warning, which points at the line of the user's code that could not be traced."""
    frames = [f for f in traceback.extract_tb(failure.__traceback__) if not f.filename.startswith(_PACKAGE)]
    own = [f for f in frames if "site-packages" not in f.filename and not f.filename.startswith(sys.base_prefix)]
    where = ""
    for frame in own[-1:] or frames[:1]:
        line = linecache.getline(frame.filename, frame.lineno or 0).strip()
        where = f" at {frame.filename}, line {frame.lineno}" + f": `{line}`" * bool(line)
    message = f"{name} runs as Python, which is far slower, because it cannot be compiled{where} ({failure})"
    warnings.warn(message, SlowModelWarning, stacklevel=user_level())


def user_level() -> int:
    """The `stacklevel` at which the caller's warning points at the user's code."""
    frames = traceback.walk_stack(sys._getframe(1))
    return 1 + next((i for i, (frame, _) in enumerate(frames) if not frame.f_code.co_filename.startswith(_PACKAGE)), 0)
