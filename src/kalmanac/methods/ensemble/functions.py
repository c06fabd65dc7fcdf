"""A model's functions at every member: compiled if they are small, and else called as they are."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...compiler.graph import TooLarge
from ...errors import ModelError
from ...model.flow import Flowing
from ...model.gaussian import Gaussian
from ...model.model import named
from ...model.space import Space
from ...model.spread import Spread
from ...model.student import StudentT
from ...model.traced import Arrays, Reader, Take, Traced
from ...model.tracer import Tracer
from ...model.turning import InSpace, reading_space
from ...model.untraced import AsPython, first_usable
from ..base import breakdown
from ..readers import Draws, Values, require_distribution, same_state
from ..sampling.mapped import HERE, Mapped

MOST_STATES, MOST_NODES, MOST_OUTPUTS = 128, 20_000, 600  # past any of these, compiling takes longer than it saves


class Expected(NamedTuple):
    """A sensor at each member. `noise` is variances (N or 1, m) or one covariance (1, m, m); a t's are its scales²."""

    means: np.ndarray
    noise: np.ndarray
    df: float | None


class Moments(Reader):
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

    def _fresh(self, function: Any, blank: Any, *rest: Any, **more: Any) -> Traced:
        traced = super()._fresh(function, partial(_limited, blank, isinstance(function, Flowing)), *rest, **more)
        if len(traced.outputs) > MOST_OUTPUTS:
            raise TooLarge
        return traced

    def _left_to_python(self, *_: Any, **__: Any) -> Traced:
        raise TooLarge


def _limited(blank: Any, flows: bool) -> Traced:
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
        symbolic, plain = self.readers()
        try:
            if domain.size > MOST_STATES:
                raise TooLarge
            self.compiled = _Compiled(function, name, domain, point, arguments, symbolic)
            self.space = self.compiled.space
        except TooLarge:
            examples = {key: np.asarray(x)[None, None] for key, x in arguments.items()}
            usable = {key: first_usable(key, x)[()] for key, x in examples.items()}
            if isinstance(symbolic, Moments) and (space := reading_space(function, domain, point, usable)):
                self.function = InSpace(function, space)
            blank = Traced(self.name, domain, {key: np.shape(x) for key, x in arguments.items()})
            python = AsPython(blank, self.function, plain, general=False)
            python.probe(domain, point, examples)
            self.space = python.space

    def readers(self) -> tuple[Reader, Reader]:
        """For tracing, and for trying the function as it is."""
        return Values(), Values()

    def __call__(self, points: np.ndarray, arguments: dict[str, Any]) -> Any:
        if self.compiled:
            return self.compiled(points, arguments)
        reader = self.readers()[1]
        return np.array(self.each(points, arguments, lambda result: reader(result, float, False)[1][0]))

    def each(self, points: np.ndarray, arguments: dict[str, Any], read: Any) -> list[Any]:
        found = []
        try:
            with np.errstate(all="ignore"):
                for x in points:
                    own = {key: np.array(value)[()] for key, value in arguments.items()}  # it may change them
                    found.append(read(self.function(self.domain.present(x), **own)))
                    if np.shape(found[-1]) != (self.space.size,):
                        raise ModelError("it must return the same size on every call")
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

        return np.array(self.each(points, arguments, draw))


class Sensor(Function):
    def readers(self) -> tuple[Reader, Reader]:
        return Moments(), _Results(None)

    def __call__(self, points: np.ndarray, arguments: dict[str, Any]) -> Expected:
        size, dims = self.space.size, self.space.dims
        if self.compiled:
            found, (_, noise, df) = self.compiled(points, arguments), self.compiled.traced.arrays
            spread = found[:, size : size + noise.size]
            spread = spread if noise.ndim == 1 else spread.mean(axis=0).reshape(1, dims, dims)
            return Expected(found[:, :size], spread, None if df is None else found[:, -1].mean())
        spreads: list[Spread] = []
        degrees = []

        def read(result: Any) -> np.ndarray:
            spread, df = _noise(result)
            if not (spreads and all(a is b or np.array_equal(a, b) for a, b in zip(spread, spreads[-1], strict=True))):
                spreads.append(spread)
            else:
                spreads.append(spreads[-1])
            degrees.append(df)
            return result.centre

        means = np.array(self.each(points, arguments, read))
        distinct = spreads[:1] if all(each is spreads[0] for each in spreads) else spreads
        independent = all(each.independent for each in distinct)
        noise = sum(each.weights if independent else each.cov() for each in distinct) / len(distinct)
        return Expected(means, np.asarray(noise)[None], None if None in degrees else float(np.mean(degrees)))
