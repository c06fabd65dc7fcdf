"""A model's functions at every member: compiled if they are small, and else called as they are."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...engine.failure import HERE, breakdown
from ...errors import ModelError
from ...model.gaussian import Gaussian, presence
from ...model.space import Space
from ...model.spread import Spread
from ...tracing.expression import Reader
from ...tracing.function import TracedFunction
from ...tracing.probes import first_probes
from ...tracing.readers import Draws, SensorMoments, Values, noise_of, require_distribution
from ..sampling.mapped import Mapped
from .members import between


class Expected(NamedTuple):
    """A sensor at each member. `noise` is variances (N or 1, m) or one covariance (1, m, m); a t's are its scales²."""

    means: np.ndarray
    noise: np.ndarray
    df: float | None


def scaled(spread: Spread, normals: np.ndarray) -> np.ndarray:
    """Standard normal numbers, (..., sources of noise), as errors with this spread."""
    shocks = normals * np.sqrt(spread.weights)
    return shocks if spread.columns is None else shocks @ spread.columns


class Function:
    """Called with members, (N, size), and the function's arguments, it gives the function's value at each."""

    def __init__(self, function: Any, name: str, domain: Space, point: np.ndarray, arguments: dict[str, Any]) -> None:
        self.domain, examples = domain, {key: np.asarray(x)[None, None] for key, x in arguments.items()}
        reader = self.reader()
        moves = getattr(reader, "state", None) is not None
        self.traced = TracedFunction(function, name, domain, point, examples, moves, optional=True)
        self.name = self.traced.name
        self.compiled: Mapped | None = None
        if self.traced.compiles and not self.traced.read(reader).opaque:
            self.compiled = Mapped(self.traced, reader)
        else:
            self.traced.python.first_result(first_probes(domain, point, examples), self.require_usable)
        self.space = self.traced.space

    def reader(self) -> Reader:
        return Values()

    def require_usable(self, result: Any) -> None:
        self.reader()(result, float, False)

    def __call__(self, points: np.ndarray, arguments: dict[str, Any]) -> Any:
        if self.compiled:
            return self.compiled(points, arguments)
        reader = self.reader()
        return self.each(points, arguments, lambda result: reader(result, float, False)[1][0])

    def each(self, points: np.ndarray, arguments: dict[str, Any], read: Callable[[Any], np.ndarray]) -> np.ndarray:
        """Call it as Python at each point, and `read` a row from each result."""
        found = np.empty((len(points), self.space.size))
        try:
            with np.errstate(all="ignore"):
                for k, x in enumerate(points):
                    row = read(self.traced.python(x, arguments))
                    if row.shape != found.shape[1:]:
                        raise ModelError("it must return the same size on every call")
                    found[k] = row
        except Exception as error:
            raise self.failure(arguments, error) from error
        return found

    def failure(self, arguments: dict[str, Any], error: BaseException | None = None) -> BaseException:
        return breakdown(self.name, HERE, arguments, error)


class Motion(Function):
    def reader(self) -> Reader:
        return Draws(self.domain)

    def require_usable(self, result: Any) -> None:
        require_distribution(result)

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
    def reader(self) -> Reader:
        return SensorMoments()

    def require_usable(self, result: Any) -> None:
        noise_of(result)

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
            spread, df = noise_of(result)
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
