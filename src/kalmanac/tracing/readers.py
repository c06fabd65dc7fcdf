"""What methods read from the distribution that a model function returns."""

import copy
from collections.abc import Hashable
from functools import cached_property
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np

from ..compiler.graph import Value, is_zero
from ..errors import ModelError
from ..model.counts import Counts
from ..model.distribution import Distribution
from ..model.gaussian import Gaussian
from ..model.mixture import Mixture
from ..model.space import Space, flatten, numbers
from ..model.spread import Spread
from ..model.student import StudentT
from .expression import Arrays, Reader, Take


def require_distribution(result: object) -> None:
    if not isinstance(result, Distribution):
        raise ModelError(f"it must return a distribution, such as km.Gaussian(mean, std=...), not {result!r:.60}")


def same_state(returned: Space, state: Space | None) -> Space:
    """The space of a function's result. A motion, which gives its `state`, may return a plain array for a named one."""
    if state is not None and (returned.size, returned.dims) != (state.size, state.dims):
        raise ModelError(f"it returns a state of {returned.size} numbers, but the prior has {state.size}")
    if state is not None and returned.form and state.form and returned.form._fields != state.form._fields:
        raise ModelError(f"it returns the fields {returned.form._fields}, but the prior has {state.form._fields}")
    return state or returned


def in_space(result: Distribution, space: Space) -> Distribution:
    """The same distribution, taken to be over another space of its size."""
    if result.space is space:
        return result
    result = copy.copy(result)
    result.space = space
    if isinstance(result, Mixture):
        result.components = tuple(in_space(each, space) for each in result.components)
    return result


def plain_values(result: Any) -> tuple[Space, np.ndarray]:
    """As `flatten`, but a plain tuple or list may mix numbers and vectors."""
    if type(result) in (tuple, list) and {np.ndim(part) for part in result} == {0, 1}:
        result = np.concatenate([numbers(part, "the result").ravel() for part in result])
    return flatten(result)


class Values(Reader):
    """Reads plain numbers."""

    def __call__(self, result: object, take: Take, general: bool) -> tuple[Space, Arrays]:
        space, values = plain_values(result)
        return space, (values,)


class Draws(Reader):
    """Reads one sample, as a function of extras of the kinds "normal" and "uniform"."""

    probes: ClassVar = {"normal": 0.0}  # a covariance has many square roots, so samples agree only at no noise

    def __init__(self, state: Space | None = None) -> None:
        self.state = state

    def __call__(self, result: Any, take: Take, general: bool) -> tuple[Space, Arrays]:
        require_distribution(result)
        random = SimpleNamespace(normal=lambda: take("normal"), uniform=lambda: take("uniform"))
        return same_state(result.space, self.state), (np.asarray(result.draw(random)).reshape(-1),)


class Moves(Draws):
    """The same for a motion, except that a `Flowing` one is read as one substep, for `flowing.draw_across`."""

    flows = True

    @cached_property
    def key(self) -> tuple[Hashable, ...]:
        return Draws, self.state


class Density(Reader):
    """Reads the log density at a point, whose coordinates are extras of the kind "given"."""

    def __init__(self, state: Space | None = None) -> None:
        self.state = state

    def __call__(self, result: Any, take: Take, general: bool) -> tuple[Space, Arrays]:
        require_distribution(result)
        space = same_state(result.space, self.state)
        if self.state is None:
            require_noise(result)
        result = in_space(result, space)
        point = np.array([take("given") for _ in range(space.size)])
        return space, (np.array([result.log_density(point)]).reshape(1),)


def require_noise(reading: Distribution) -> None:
    spreads = reading.spread.weights if isinstance(reading, Gaussian) else getattr(reading, "scales", None)
    if spreads is not None and sum(not is_zero(x) for x in spreads) < reading.space.dims:
        raise ModelError(
            "it has no noise in some direction, and so no density: give it a small std, or use km.Extended(), "
            "km.Unscented() or km.Ensemble(...)"
        )


def require_gaussian(distribution: object, role: str) -> None:
    if not isinstance(distribution, Gaussian):
        require_distribution(distribution)
        raise beyond_gaussian(distribution, role)


def beyond_gaussian(distribution: object, role: str, reason: str = "") -> ModelError:
    return ModelError(
        f"a {type(distribution).__name__} as the {role} is beyond a Gaussian method{reason}: "
        "pass method=km.Particles(...) or method=km.Grid(...)"
    )


class Moments(Reader):
    """Reads the mean, the three parts of a `Spread`, and the degrees of freedom of a heavy-tailed sensor."""

    tables = True

    def __init__(self, state: Space | None = None) -> None:
        self.state = state  # for a motion, the space that it must return
        self.flows = state is not None

    def __call__(self, result: Any, take: Take, general: bool) -> tuple[Space, Arrays]:
        if isinstance(result, StudentT) and self.state is None:
            spread, df = noise_of(result)
            return result.space, (result.centre, *spread, np.array([df]))
        require_gaussian(result, "sensor" if self.state is None else "motion")
        spread = Spread(None, None, result.spread.cov()) if general else result.spread
        return same_state(result.space, self.state), (result.centre, *spread, None)

    def comparable(self, arrays: Arrays) -> np.ndarray:
        mean, *spread, df = arrays
        return super().comparable((mean, Spread(*spread).cov(), df))


class SensorMoments(Reader):
    """Reads a sensor's mean, its variances or covariance, and its degrees of freedom if it has any."""

    def __call__(self, result: Any, take: Take, general: bool) -> tuple[Space, Arrays]:
        spread, df = noise_of(result)
        noise = spread.weights if spread.independent and not (general and df is None) else spread.cov()
        return result.space, (result.centre, noise, None if df is None else np.array([df]))


def noise_of(result: object) -> tuple[Spread, Value]:
    """A Gaussian's spread and None, or a Student's t's squared scales and degrees of freedom."""
    require_distribution(result)
    if isinstance(result, StudentT):
        return Spread(result.scales * abs(result.scales)), result.df
    if not isinstance(result, Gaussian | Counts):
        raise ModelError(
            f"it returns a {type(result).__name__}, but an Ensemble reads only Gaussian and StudentT sensors, and "
            "counts: use km.Particles(...) or km.Grid(...)"
        )
    return result.spread, None
