"""A model's functions at every member: compiled if they are small, and else called as they are."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...compiler.graph import TooLarge
from ...errors import ModelError
from ...model.flow import Flowing
from ...model.gaussian import Gaussian, presence
from ...model.model import named
from ...model.space import Space
from ...model.spread import Spread
from ...model.student import StudentT
from ...tracing.expression import Arrays, Expression, Reader, Take
from ...tracing.readers import Draws, Values, require_distribution, same_state
from ...tracing.tracer import Tracer
from ...tracing.turning import InSpace, reading_space
from ...tracing.untraced import AsPython, first_usable
from ..base import breakdown
from ..sampling.mapped import HERE, Mapped
from .members import between

MOST_STATES, MOST_NODES, MOST_OUTPUTS = 128, 20_000, 600  # past any of these, compiling takes longer than it saves


class Expected(NamedTuple):
    """A sensor at each member. `noise` is variances (N or 1, m) or one covariance (1, m, m); a t's are its scales²."""

    means: np.ndarray
    noise: np.ndarray
    df: float | None


class SensorMoments(Reader):
    """Reads a sensor's mean, its variances or covariance, and its degrees of freedom if it has any."""

    def __init__(self) -> None:
        self.state = None  # which marks it as a sensor's

    def __call__(self, result: Any, take: Take, general: bool) -> tuple[Space, Arrays]:
        spread, df = _noise(result)
        noise = spread.weights if spread.independent and not (general and df is None) else spread.cov()
        return result.space, (result.centre, noise, None if df is None else np.array([df]))


class _Results(Reader):
    """Checks a result, and reads no more than shows whether the function is pure."""

    def __init__(self, state: Space | None) -> None:
        self.state = state

    def __call__(self, result: Any, take: Take, general: bool) -> tuple[Space, Arrays]:
        require_distribution(result)
        spread = _noise(result)[0] if self.state is None else getattr(result, "spread", Spread(None))
        return same_state(result.space, self.state), (result.typical(), spread.weights)


def _noise(result: Any) -> tuple[Spread, Any]:
    require_distribution(result)
    if isinstance(result, StudentT):
        return Spread(result.scales * abs(result.scales)), result.df
    if not isinstance(result, Gaussian):
        raise ModelError(
            f"it returns a {type(result).__name__}, but an Ensemble reads only Gaussian and StudentT sensors: use "
            "km.Particles(...) or km.Grid(...)"
        )
    return result.spread, None


def scaled(spread: Spread, normals: np.ndarray) -> np.ndarray:
    """Standard normal numbers, (..., sources of noise), as errors with this spread."""
    shocks = normals * np.sqrt(spread.weights)
    return shocks if spread.columns is None else shocks @ spread.columns


class _Modest(Tracer):
    """Gives up where another tracer would build a huge graph, or call back into Python."""

    def _fresh(self, function: Any, blank: Any, *rest: Any, **more: Any) -> Expression:
        traced = super()._fresh(function, partial(_limited, blank, isinstance(function, Flowing)), *rest, **more)
        if len(traced.outputs) > MOST_OUTPUTS:
            raise TooLarge
        return traced

    def _left_to_python(self, *_: Any, **__: Any) -> Expression:
        raise TooLarge


def _limited(blank: Any, flows: bool) -> Expression:
    traced = blank()
    traced.graph.limit = math.inf if flows else MOST_NODES  # as Python, a flow is slower still than its compilation
    return traced


class _Compiled(Mapped):
    tracer_type = _Modest


class Function:
    """Called with members, (N, size), and the function's arguments, it gives the function's value at each."""

    def __init__(self, function: Any, name: str, domain: Space, point: np.ndarray, arguments: dict[str, Any]) -> None:
        self.function, self.name, self.domain = function, named(name, function), domain
        self.compiled: Mapped | None = None
        if domain.size <= MOST_STATES:
            with suppress(TooLarge):
                self.compiled = _Compiled(function, name, domain, point, arguments, self.readers()[0])
        self.space = self.compiled.space if self.compiled else self._try_as_python(point, arguments)

    def _try_as_python(self, point: np.ndarray, arguments: dict[str, Any]) -> Space:
        """Check it as a tracer would, and find the space of its values."""
        symbolic, plain = self.readers()
        examples = {key: np.asarray(x)[None, None] for key, x in arguments.items()}
        usable = {key: first_usable(key, x)[()] for key, x in examples.items()}
        if isinstance(symbolic, SensorMoments) and (space := reading_space(self.function, self.domain, point, usable)):
            self.function = InSpace(self.function, space)
        blank = Expression(self.name, self.domain, {key: np.shape(x) for key, x in arguments.items()})
        python = AsPython(blank, self.function, plain, general=False)
        python.probe(self.domain, point, examples)
        return python.space

    def readers(self) -> tuple[Reader, Reader]:
        """For tracing, and for trying the function as it is."""
        return Values(), Values()

    def __call__(self, points: np.ndarray, arguments: dict[str, Any]) -> Any:
        if self.compiled:
            return self.compiled(points, arguments)
        reader = self.readers()[1]
        return self.each(points, arguments, lambda result: reader(result, float, False)[1][0])

    def each(self, points: np.ndarray, arguments: dict[str, Any], read: Callable[[Any], np.ndarray]) -> np.ndarray:
        """Call it as Python at each point, and `read` a row from each result."""
        found = np.empty((len(points), self.space.size))
        try:
            with np.errstate(all="ignore"):
                for k, x in enumerate(points):
                    own = {key: np.array(value)[()] for key, value in arguments.items()}  # it may change them
                    row = read(self.function(self.domain.present(x), **own))
                    if row.shape != found.shape[1:]:
                        raise ModelError("it must return the same size on every call")
                    found[k] = row
        except Exception as error:
            raise self.failure(arguments, error) from error
        return found

    def failure(self, arguments: dict[str, Any], error: BaseException | None = None) -> BaseException:
        return breakdown(self.compiled.traced.name if self.compiled else self.name, HERE, arguments, error)


class Motion(Function):
    def readers(self) -> tuple[Reader, Reader]:
        return Draws(self.domain), _Results(self.domain)

    def __call__(self, points: np.ndarray, arguments: dict[str, Any], seed: int = 0) -> np.ndarray:
        """Each member moved, with noise of its own."""
        if self.compiled:
            return self.compiled(points, arguments, seed=seed)
        rng = np.random.default_rng(seed)

        def draw(result: Any) -> np.ndarray:
            if not isinstance(result, Gaussian):
                return result.sample(1, rng=rng).reshape(-1)
            if not result.spread.weights.any():
                return result.centre
            step = scaled(result.spread, rng.standard_normal(len(result.spread.weights)))
            return self.domain.plus(result.centre, step)

        return self.each(points, arguments, draw)


class Sensor(Function):
    def readers(self) -> tuple[Reader, Reader]:
        return SensorMoments(), _Results(None)

    @property
    def is_plain(self) -> bool:
        """Whether it is compiled, and gives plain numbers with independent Gaussian noise."""
        if not (self.compiled and self.space.euclidean):
            return False
        _, noise, df = self.compiled.traced.arrays
        return noise.ndim == 1 and df is None

    def errors_of(self, reading: np.ndarray, origin: np.ndarray, arguments: dict[str, Any]) -> np.ndarray:
        """The step from a value of the sensor to a reading, which is NaN only where that is missing."""
        errors = between(self.space, reading, origin)[0]
        if math.isnan(errors.sum()) and np.isnan(errors[np.array(presence(self.space, reading))]).any():
            raise self.failure(arguments)
        return errors

    def __call__(self, points: np.ndarray, arguments: dict[str, Any]) -> Expected:
        if not self.compiled:
            return self._as_python(points, arguments)
        size, dims = self.space.size, self.space.dims
        _, noise, df = self.compiled.traced.arrays
        found = self.compiled(points, arguments)
        spread = found[:, size : size + noise.size]
        if noise.ndim > 1:
            spread = spread.mean(axis=0).reshape(1, dims, dims)
        return Expected(found[:, :size], spread, None if df is None else found[:, -1].mean())

    def _as_python(self, points: np.ndarray, arguments: dict[str, Any]) -> Expected:
        spreads: list[Spread] = []  # a run of equal ones is one object, as they may be large
        degrees = []

        def read(result: Any) -> np.ndarray:
            spread, df = _noise(result)
            spreads.append(spreads[-1] if spreads and _same(spread, spreads[-1]) else spread)
            degrees.append(df)
            return result.centre

        means = self.each(points, arguments, read)
        distinct = spreads[:1] if all(each is spreads[0] for each in spreads) else spreads
        independent = all(each.independent for each in distinct)
        noise = sum(each.weights if independent else each.cov() for each in distinct) / len(distinct)
        return Expected(means, np.asarray(noise)[None], None if None in degrees else float(np.mean(degrees)))


def _same(a: Spread, b: Spread) -> bool:
    return all(x is y or np.array_equal(x, y) for x, y in zip(a, b, strict=True))
