"""The bootstrap particle filter, and a smoother whose cost is linear in the count."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ...compiler.random import mix
from ...errors import CollapseWarning, ModelError
from ...model.model import Model, title
from ...model.untraced import user_level
from ...timeline.timeline import Timeline
from ..base import breakdown
from ..readers import Density, Moves
from ..sampling.cloud import Cloud
from ..sampling.driver import SamplingMethod
from ..sampling.filter import SamplingFilter, Summary, require_memory, seed_from
from ..sampling.mapped import HERE, LANES, padded
from .kernels import Tally, resample, tally
from .spread import frozen_directions, jitter

COLLAPSED = 2.0  # an effective sample size below which the estimate rests on one particle
PROPOSALS = 3  # other parents that the smoother offers each path at each row


@dataclass(frozen=True)
class Particles(SamplingMethod):
    """A particle filter and smoother, for any distributions. `path.ess` is the effective sample size at each row.

    It resamples when that falls below `resample_below` × `count`. The same `rng` seed gives the same result.

    >>> model = km.Model(km.Gaussian(0, var=1), None, lambda x: km.Gaussian(x, var=1))
    >>> km.filter(model, [2, 1], method=km.Particles(50_000, rng=0)).mean.round(1)
    array([1., 1.])
    """

    count: int
    rng: Any = field(default=None, kw_only=True)
    resample_below: float = field(default=0.5, kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.count, int | np.integer) or self.count < 2:
            raise ModelError(f"count must be a whole number of particles, at least 2, not {self.count!r}")
        if not 0 <= self.resample_below <= 1:
            raise ModelError(f"resample_below is a share of the count, from 0 to 1, not {self.resample_below!r}")
        require_memory(80.0 * self.count, f"{self.count:,} particles")

    def stepper(self, model: Model, gate: float | None) -> SamplingFilter:
        return ParticleFilter(model, gate, self)

    def logliks(self, models: Sequence[Model], timeline: Timeline, gate: float | None) -> np.ndarray:
        raise ModelError(
            "fit needs a smooth likelihood, and a particle filter's is jagged: use Grid or a Gaussian method"
        )


class Swarm(NamedTuple):
    """Arrays are padded to whole SIMD blocks with particles of no weight."""

    points: np.ndarray
    logs: np.ndarray  # of the weights, up to a constant
    peak: float  # their largest
    log_total: float  # the log of their sum
    ess: float
    tallied: list[Tally]  # filled when first needed
    loglik: float
    seed: int
    stirred: bool  # whether the motion is known to separate copies in every direction
    parents: np.ndarray | None = None  # if the last move resampled
    origins: np.ndarray | None = None  # where it started from, if it had to jitter


class Paths(NamedTuple):
    """Equally likely smoothed points, and the particle of this row that each descends from."""

    points: np.ndarray
    indices: np.ndarray
    filtered: Swarm


def _generator(seed: int, purpose: int) -> np.random.Generator:
    return np.random.default_rng(abs(mix(seed, purpose)))


class ParticleFilter(SamplingFilter):
    def __init__(self, model: Model, gate: float | None, method: Particles) -> None:
        super().__init__(model, gate)
        self.count, self.threshold, self.seed = int(method.count), method.resample_below, seed_from(method.rng)
        require_memory(8.0 * self.count * (5 * self.space.size + 8), f"{self.count:,} particles of this state")
        self.even = np.concatenate([np.zeros(self.count), np.full(-self.count % LANES, -math.inf)])

    def start(self, series: int = 0) -> Swarm:
        seed = mix(self.seed, series)
        points = padded(self.model.prior.sample(self.count, rng=_generator(seed, 1)).reshape(self.count, -1))
        swarm = Swarm(points, self.even, 0.0, math.log(self.count), self.count, [], 0.0, seed, False)
        return self._constrained(swarm)

    def _tally(self, swarm: Swarm) -> Tally:
        if not swarm.tallied:
            swarm.tallied.append(tally(self.space, swarm.points, swarm.logs, swarm.peak))
        return swarm.tallied[0]

    def _weighted(self, swarm: Swarm, logs: np.ndarray, peak: float) -> Swarm:
        found = tally(self.space, swarm.points, logs, peak)
        return Swarm(swarm.points, logs, peak, peak + math.log(found.total), found.ess, [found], *swarm[6:])

    def _constrained(self, swarm: Swarm) -> Swarm:
        if not self.model.constraints:
            return swarm
        logs = np.where(self.feasible(swarm.points), swarm.logs, -math.inf)
        if (peak := float(logs.max())) == -math.inf:
            raise ModelError(
                f"no particle satisfies the constraints {HERE}: they are infeasible, or need more particles"
            )
        return self._weighted(swarm, logs, peak)

    def _parents(self, swarm: Swarm, purpose: int) -> np.ndarray:
        found = self._tally(swarm)
        return resample(found.weights, found.total, self.count, (mix(swarm.seed, purpose) % 2**53) / 2**53)

    def _renewed(self, swarm: Swarm, move: Any = None) -> Swarm:
        """With even weights, and `parents` (and maybe `origins`) to go on from."""
        found, parents, origins, stirred = self._tally(swarm), self._parents(swarm, 2), None, swarm.stirred
        if not stirred:
            frozen = frozen_directions(found.cov, self._stirring(swarm.points[parents[0]], move))
            stirred = not len(frozen[1]) and bool(found.cov.diagonal().all()) and found.ess > 2 * self.space.dims
            if len(frozen[1]):
                copies = swarm.points[parents]
                origins = jitter(self.space, copies, found.mean, found.ess, frozen, _generator(swarm.seed, 3))
                allowed = self.feasible(origins)
                if move is None and not isinstance(self.model.prior, Cloud):
                    with np.errstate(all="ignore"):
                        allowed &= self.model.prior.log_density(origins.T) > -math.inf
                origins[~allowed] = copies[~allowed]
        even = self.even, 0.0, math.log(self.count), self.count
        return Swarm(swarm.points, *even, [], swarm.loglik, swarm.seed, stirred, parents, origins)

    def _stirring(self, point: np.ndarray, move: Any) -> np.ndarray:
        """The covariance of copies of one point, after enough moves for noise to reach all that it can."""
        copies = np.tile(point, (64 + 4 * self.space.dims, 1))
        for k in range(self.space.dims if move else 0):
            copies = move(copies, seed=k)
        return np.nan_to_num(Cloud(self.space, copies).cov)

    def predict(self, swarm: Swarm, arguments: dict[str, Any]) -> Swarm:
        motion = self.mapped(self.model.motion, "motion", arguments, Moves(self.space))
        move, parents, origins = lambda points, **how: motion(points, arguments, **how), None, None
        if swarm.ess < self.threshold * self.count:
            *_, parents, origins = swarm = self._renewed(swarm, move)
        seed = mix(swarm.seed, 0)
        points = move(swarm.points, parents=parents, seed=seed) if origins is None else move(origins, seed=seed)
        if not math.isfinite(np.vdot(points, points)):
            if not np.isfinite(points[swarm.logs > -math.inf]).all():
                raise motion.failure(arguments)
            points[swarm.logs == -math.inf] = self.point
        return self._constrained(Swarm(points, *swarm[1:5], [], swarm.loglik, seed, swarm.stirred, parents, origins))

    def update(self, swarm: Swarm, sensor: str | None, reading: Any, arguments: dict[str, Any]) -> Swarm:
        if not np.count_nonzero(reading == reading):
            return swarm
        if self.model.motion is None and swarm.ess < self.threshold * self.count:  # no move will come to do it
            swarm = self._renewed(swarm)
            points = swarm.points[swarm.parents] if swarm.origins is None else swarm.origins
            swarm = swarm._replace(points=points, seed=mix(swarm.seed, 0), parents=None, origins=None)
        logs = self.log_likelihoods(swarm.points, sensor, reading, arguments)
        weighted = slice(self.count if swarm.logs is self.even else 0, None)
        with np.errstate(invalid="ignore"):
            logs[weighted] += swarm.logs[weighted]
        if not (peak := float(logs.max())) < math.inf:
            logs[swarm.logs == -math.inf] = -math.inf
            if not (peak := float(logs.max())) < math.inf:
                raise breakdown(title(sensor), HERE, arguments)
        if peak == -math.inf:
            raise ModelError(
                f"the weights collapse {HERE}: the {title(sensor)}'s reading is impossible for every particle. Give "
                "the sensor noise and heavy tails (StudentT, Mixture), widen the prior, or use more particles"
            )
        after = self._weighted(swarm, logs, peak)
        return after._replace(loglik=swarm.loglik + after.log_total - swarm.log_total)

    def last_smoothed(self, swarm: Swarm) -> Paths:
        indices = self._parents(swarm, 4)[: self.count]
        return Paths(swarm.points[indices], indices, swarm)

    def smoothed(self, filtered: Swarm, arguments: dict[str, Any], predicted: Swarm, later: Paths) -> Paths:
        """Each path starts from its own parent, and may swap it for another by Metropolis steps."""
        indices = later.indices if predicted.parents is None else predicted.parents[later.indices]
        arrivals, space = predicted.points[later.indices], self.space
        if predicted.origins is not None or not np.array_equal(arrivals, later.points):
            # Jitter has moved these paths off their particles. Carry that back by regression, so they stay apart.
            starts = filtered.points[indices] if predicted.origins is None else predicted.origins[later.indices]
            before, after = (space.minus(x.T, Cloud(space, x).centre[:, None]).T for x in (starts, arrivals))
            scale = np.where((std := after.std(axis=0)) > 0, std, 1.0)
            slopes = np.linalg.lstsq(after / scale, before, rcond=1e-9)[0]
            moves = (space.minus(later.points.T, arrivals.T).T / scale) @ slopes
            return Paths(np.ascontiguousarray(space.plus(starts.T, moves.T).T), indices, filtered)
        density, rng = self.mapped(self.model.motion, "motion", arguments, Density(space)), _generator(filtered.seed, 5)
        fit, pool = density(filtered.points, arguments, arrivals, indices)[:, 0], self._parents(filtered, 6)
        for _ in range(PROPOSALS):
            others = pool[rng.integers(self.count, size=self.count)]
            theirs = density(filtered.points, arguments, arrivals, others)[:, 0]
            better = theirs > fit - rng.standard_exponential(self.count)
            indices, fit = np.where(better, others, indices), np.where(better, theirs, fit)
        return Paths(filtered.points[indices], indices, filtered)

    def members(self, paths: Paths) -> np.ndarray:
        return self.space.canonical(paths.points.T).T

    def belief(self, state: Swarm | Paths) -> Cloud:
        if isinstance(state, Paths):
            return Cloud(self.space, self.members(state))
        points = self.space.canonical(state.points[: self.count].T).T
        return Cloud(self.space, points, self._tally(state).weights[: self.count])

    def summary(self, state: Swarm | Paths) -> Summary:
        if isinstance(state, Paths):
            found, state = (
                tally(self.space, padded(state.points), self.even, 0.0),
                state.filtered,
            )
        else:
            found = self._tally(state)
        return Summary(found.mean, np.maximum(found.cov.diagonal(), 0), found.cov, {"ess": state.ess})

    def loglik(self, swarm: Swarm) -> float:
        return swarm.loglik

    def size(self, state: Any) -> int:
        return 8 * self.count * (self.space.size + 3)

    def remarks(self, extras: dict[str, np.ndarray], place: Callable[[int, int], str]) -> None:
        if len(rows := np.argwhere(extras["ess"] < min(COLLAPSED, 1 + self.count / 100))):
            series, row = rows[0]
            warnings.warn(
                f"the weights collapse onto one particle at {place(row, series)} (rows like it: {len(rows) - 1}), "
                "so the spread there is too small. Use more particles, or a sensor with more noise or heavy tails",
                CollapseWarning,
                stacklevel=user_level(),
            )
