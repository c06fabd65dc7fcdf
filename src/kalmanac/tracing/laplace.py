"""Which sensors the Gaussian methods take by their density, and what they read of those."""

from __future__ import annotations

import math
from collections.abc import Hashable
from functools import cached_property
from statistics import NormalDist
from typing import Any

import numpy as np

from ..compiler.derive import evaluate
from ..compiler.graph import is_zero, select, total
from ..errors import ModelError
from ..model.counts import Counts
from ..model.distribution import Distribution
from ..model.gaussian import Gaussian, log_normal
from ..model.mixture import Mixture
from ..model.model import CLOCK
from ..model.space import Space
from ..model.student import StudentT
from ..model.uniform import Uniform
from .cache import keep, recall
from .expression import Arrays, Expression, Reader, Take
from .function import TracedFunction, TracedModel
from .linearization import static_components
from .readers import Moments, beyond_gaussian, require_distribution
from .signals import expand

_DRAWS = 32  # from which a distribution of the user's gets its moments
_BY_MOMENTS = {Gaussian, StudentT}


class Laplace(Reader):
    """Reads the first four arrays of `Moments`, which serve only reports, then a misfit, an `Expansion`, and no df.

    The reading is extras of the kind "given". Counts that run as Python have only the expansion's log density.
    """

    def __init__(self, density: Expression) -> None:
        self.density = density

    @cached_property
    def key(self) -> tuple[Hashable, ...]:
        return (Laplace,)

    def probe(self, kind: str) -> float:
        return 1.0

    def __call__(self, result: Any, take: Take, general: bool) -> tuple[Space, Arrays]:
        require_distribution(result)
        reading = np.array([take("given") for _ in range(result.space.size)])
        expansion: Arrays | None = None
        if reading.dtype == object and not isinstance(result, Uniform):
            leaves = {node.index: x for (_, node), x in zip(self.density.extras, reading, strict=True)}
            expansion = expand(evaluate(self.density.outputs, leaves)[0][0], self.density.state, list(reading))
        elif isinstance(result, Counts):
            expansion = np.array([result.log_density(reading)]), None, None, None, None
        if expansion is None:
            raise beyond_gaussian(result, "sensor", ", which needs a log_density that is smooth and can be compiled")
        misfit = np.array([result.deviance(reading) if isinstance(result, Counts | Mixture) else 0.0])
        return result.space, (*_moments(result, take, general), misfit, *expansion, None)


class SpreadOfInnovations(Reader):
    """Reads, in the layout of `Laplace`, the density of a Gaussian sensor's innovations as a function of its noise.

    The extras are the innovations, and then the part of each one's variance that is not the noise.
    """

    def __init__(self, moments: Expression) -> None:
        self.moments = moments

    @cached_property
    def key(self) -> tuple[Hashable, ...]:
        return (SpreadOfInnovations,)

    def __call__(self, result: Any, take: Take, general: bool) -> tuple[Space, Arrays]:
        mean, noises, *_ = self.moments.arrays
        errors, others = ([take("given") for _ in noises] for _ in range(2))
        parts = zip(errors, others, noises, strict=True)
        value = total(select(error == error, log_normal(error, other + noise), 0.0) for error, other, noise in parts)
        expansion = expand(value, self.moments.state, [*errors, *others])
        assert expansion is not None
        return self.moments.space, (mean, noises, None, None, np.zeros(1), *expansion, None)


def is_density(sensor: Expression) -> bool:
    """Whether it was read by `Laplace`, or in its layout."""
    return len(sensor.arrays) > 5


def _moments(result: Distribution, take: Take, general: bool) -> Arrays:
    if isinstance(result, Gaussian | StudentT):
        return Moments()(result, take, general)[1][:4]
    if isinstance(result, Counts):
        return result.centre, result.spread.weights, None, None
    try:
        return *_mean_and_variances(result), None, None
    except ModelError:
        return np.full(result.space.size, math.nan), np.full(result.space.dims, math.nan), None, None


def _mean_and_variances(result: Distribution) -> tuple[np.ndarray, np.ndarray]:
    """From draws. A mixture goes component by component, or a rare one would be missed."""
    space, shares = result.space, [1 / _DRAWS] * _DRAWS
    if isinstance(result, Mixture):
        shares = list(result.weights)
        points, within = zip(*map(_mean_and_variances, result.components), strict=True)
    else:
        points = tuple(np.asarray(result.draw(_Strata(i)), object).reshape(-1) for i in range(_DRAWS))
        within = (np.zeros(space.dims),) * _DRAWS
    average = lambda rows: np.array([total(column * shares) for column in rows.T], object)
    steps = np.array([space.minus(point, points[0]) for point in points], object)
    shift = average(steps)
    return space.plus(points[0], shift), average((steps - shift) * (steps - shift) + np.array(within, object))


class _Strata:
    """The random values of one of `_DRAWS` draws, which between them take each stratum of each value once."""

    def __init__(self, draw: int) -> None:
        self.draw, self.orders = draw, np.random.default_rng(0)

    def uniform(self) -> float:
        return (self.orders.permutation(_DRAWS).item(self.draw) + 0.5) / _DRAWS

    def normal(self) -> float:
        quantiles = [NormalDist().inv_cdf((i + 0.5) / _DRAWS) for i in range(_DRAWS)]
        return NormalDist().inv_cdf(self.uniform()) / float(np.std(quantiles))


def read_sensor(
    traced: TracedModel, sensor: TracedFunction, is_textbook: bool, is_gated: bool
) -> tuple[Expression, Expression | None]:
    """By its moments or by its density, and maybe by its `SpreadOfInnovations` as well.

    A Gaussian's spread counts if it tells of a state of which its mean never will, now or through the motion. If that
    mean wanders, the joint mode would have it run through every reading and the spread vanish, so it is not sought.
    """
    if sensor.kinds <= _BY_MOMENTS:
        moments = sensor.moments()
        if (found := recall(key := ("spread", moments.identity))) is None:
            found = keep(key, _states_read(moments))
        in_mean, in_spread = found
        if not in_spread or is_textbook or (in_mean and (is_gated or in_spread <= _upstream(traced, in_mean))):
            return moments, None
        if in_mean and not _stay(traced, in_mean):
            is_independent = all(x is None for x in moments.arrays[2:])
            return moments, sensor.read(SpreadOfInnovations(moments)) if is_independent else None
    return sensor.read(Laplace(sensor.density())), None


def _states_read(sensor: Expression) -> tuple[set[int], set[int]]:
    """The coordinates that its mean depends on, and the others that its spread does."""
    mean, weights, *_ = sensor.arrays
    is_exact = weights is not None and sum(not is_zero(x) for x in weights) < sensor.space.dims
    if sensor.opaque or sensor.matrix or is_exact:
        return set(), set()
    if not (in_spread := sensor.coordinates_read(sensor.outputs[len(mean) :])):
        return set(), set()
    in_mean = sensor.coordinates_read(mean)
    return in_mean, in_spread - in_mean


def _motions(traced: TracedModel) -> list[Expression] | None:
    """None for one that takes inputs. A `Live` may not have read it yet, and must decide as a filter does."""
    asked = traced.model.motion_signature
    if not set(asked.names) <= set(CLOCK):
        return None
    return [each.moments() for each in traced.motions(dict.fromkeys(asked.names, np.ones((1, 1))))]


def _stay(traced: TracedModel, coordinates: set[int]) -> bool:
    if (motions := _motions(traced)) is None:
        return False
    spans = traced.space.sources()
    moving = [span for each in motions for span, stays in zip(spans, static_components(each), strict=True) if not stays]
    return all(map(coordinates.isdisjoint, moving))


def _upstream(traced: TracedModel, coordinates: set[int]) -> set[int]:
    """These and all that are known to drive them."""
    motions = _motions(traced) or []
    found, fresh = set(coordinates), coordinates
    while fresh:
        drivers: set[int] = set()
        for motion in motions:
            rows = sorted(fresh)
            drivers |= motion.coordinates_read(motion.arrays[0][[i for i in rows if i < len(motion.arrays[0])]])
            if motion.matrix:
                drivers.update(np.flatnonzero(motion.tables[motion.matrix.number][:, rows].any(axis=1)).tolist())
        fresh = drivers - found
        found |= fresh
    return found
