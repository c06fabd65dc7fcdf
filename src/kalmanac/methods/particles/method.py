"""The bootstrap particle filter, and a smoother whose cost is linear in the count."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ...compiler import memory
from ...compiler.random import mix
from ...compiler.threads import parallel_map
from ...engine.failure import HERE, breakdown
from ...engine.limits import require_memory
from ...errors import CollapseWarning, ModelError
from ...model.model import Model, title
from ...timeline.timeline import Timeline
from ...tracing.function import TracedModel
from ...tracing.readers import Density, Moves
from ...tracing.untraced import user_level
from ..sampling.batches import Batches
from ..sampling.chunks import LANES, Job, over_chunks, padded
from ..sampling.cloud import Cloud
from ..sampling.driver import SamplingMethod
from ..sampling.filter import SamplingFilter, Summary, seed_from
from .kernels import Tally, resampling, tally
from .spread import frozen_directions, is_blurred, jitters

COLLAPSED = 2.0  # an effective sample size below which the estimate rests on one particle
PROPOSALS = 3  # other parents that the smoother offers each path at each row
_DRAWN_TOGETHER = 1 << 13  # particles of the prior, in one thread
_NEXT, _MOVING, _JITTERING, _ENDING, _PROPOSING, _POOLING = range(6)  # what a seed is split for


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

    def stepper(self, traced: TracedModel, gate: float | None) -> SamplingFilter:
        return ParticleFilter(traced, gate, self)

    def logliks(self, models: Sequence[Model], timeline: Timeline, gate: float | None) -> np.ndarray:
        raise ModelError(
            "fit needs a smooth likelihood, and a particle filter's is jagged: use Grid or a Gaussian method"
        )


class Swarm(NamedTuple):
    """Arrays are padded to whole SIMD blocks with particles of no weight."""

    points: np.ndarray
    logs: np.ndarray  # of the weights, up to a constant
    log_total: float  # the log of their sum
    ess: float
    tallied: list[Tally]  # filled when first needed
    loglik: float
    seed: int
    stirred: bool  # whether the motion is known to separate copies in every direction
    latest: dict[str | None, tuple[np.ndarray, dict[str, Any]]]  # each sensor's last reading, and its arguments
    parents: np.ndarray | None = None  # if the last move resampled
    origins: np.ndarray | None = None  # where it started from, if it had to jitter

    def weighted(self, found: Tally, loglik: float) -> "Swarm":
        return Swarm(self.points, found.logs, found.log_total, found.ess, [found], loglik, *self[6:])


class Paths(NamedTuple):
    """Equally likely smoothed points, and the particle of this row that each descends from."""

    points: np.ndarray
    indices: np.ndarray
    filtered: Swarm


def _generator(seed: int, purpose: int) -> np.random.Generator:
    return np.random.default_rng(abs(mix(seed, purpose)))


class ParticleFilter(SamplingFilter):
    def __init__(self, traced: TracedModel, gate: float | None, method: Particles) -> None:
        super().__init__(traced, gate)
        self.count, self.threshold, self.seed = int(method.count), method.resample_below, seed_from(method.rng)
        require_memory(8.0 * self.count * (5 * self.space.size + 8), f"{self.count:,} particles of this state")
        self.even = np.zeros(self.count + -self.count % LANES)
        self.even[self.count :] = -math.inf
        self.own_places = np.arange(max(len(self.even), 64 + 4 * self.space.dims))

    def start(self, series: int = 0) -> Swarm:
        seed, points = mix(self.seed, series), memory.empty(len(self.even), self.space.size)
        parts = np.array_split(points, 1 + min(self.count // _DRAWN_TOGETHER, 15))

        def draw(i: int) -> None:
            drawn = self.model.prior.draw(Batches(mix(seed, -1 - i), len(parts[i])))
            parts[i].T[:] = self.space.canonical(np.asarray(drawn, float))

        parallel_map(draw, range(len(parts)))
        return self._constrained(self._evenly(points, 0.0, seed, False, {}))

    def _evenly(self, points: np.ndarray, *rest: Any) -> Swarm:
        return Swarm(points, self.even, math.log(self.count), self.count, [], *rest)

    def _tally(self, swarm: Swarm) -> Tally:
        if not swarm.tallied:
            swarm.tallied.append(tally(self.space, swarm.points, swarm.logs))
        return swarm.tallied[0]

    def _constrained(self, swarm: Swarm) -> Swarm:
        if not self.model.constraints:
            return swarm
        found = tally(self.space, swarm.points, np.where(self.feasible(swarm.points), swarm.logs, -math.inf))
        if found.log_total == -math.inf:
            raise ModelError(
                f"no particle satisfies the constraints {HERE}: they are infeasible, or need more particles"
            )
        return swarm.weighted(found, swarm.loglik)

    def _resampling(self, swarm: Swarm, purpose: int) -> Job:
        return resampling(self._tally(swarm), self.count, (mix(swarm.seed, purpose) % 2**53) / 2**53)

    def _parents(self, swarm: Swarm, purpose: int) -> np.ndarray:
        over_chunks(self.count, job := self._resampling(swarm, purpose))
        return job.out

    def _renewed(self, swarm: Swarm, move: Any = None) -> Swarm:
        """With even weights, and `parents` to go on from; or `origins`, if the `move` would not separate copies."""
        found, parents, origins = self._tally(swarm), self._parents(swarm, _MOVING), None
        frozen = frozen_directions(found.cov, self._stirring(swarm.points[parents[0]], move), self.count)
        stirred = not len(frozen[1]) and bool(found.cov.diagonal().all()) and found.ess > 2 * self.space.dims
        if len(frozen[1]):
            origins = self._jittered(swarm, swarm.points[parents], frozen, move)
        return self._evenly(swarm.points, swarm.loglik, swarm.seed, stirred, swarm.latest, parents, origins)

    def _jittered(self, swarm: Swarm, copies: np.ndarray, frozen: Any, move: Any) -> np.ndarray:
        """By the widest kernel that blurs nothing the sensors see. No copy goes where the model forbids or fails."""
        found, rng = self._tally(swarm), _generator(swarm.seed, _JITTERING)
        fits = lambda points: [self.log_likelihoods(points, sensor, *call) for sensor, call in swarm.latest.items()]
        before = fits(copies)
        for moved in jitters(self.space, copies, found.mean, found.ess, frozen, rng):
            allowed = self.feasible(moved)
            if move:
                allowed &= np.isfinite(move(moved, 0)).all(axis=1)
            elif not isinstance(self.model.prior, Cloud):
                with np.errstate(all="ignore"):
                    allowed &= self.model.prior.log_density(moved.T) > -math.inf
            moved[~allowed] = copies[~allowed]
            after = fits(moved)
            if not any(is_blurred(*pair, found.ess) for pair in zip(before, after, strict=True)):
                undefined = np.isnan(sum(after, np.zeros(len(moved))))
                return np.where(undefined[:, None], copies, moved)
        return copies

    def _stirring(self, point: np.ndarray, move: Any) -> np.ndarray:
        """The covariance of copies of one point, after enough moves for noise to reach all that it can."""
        copies = np.tile(point, (64 + 4 * self.space.dims, 1))
        for k in range(self.space.dims if move else 0):
            copies = move(copies, k)
        return np.nan_to_num(Cloud(self.space, copies).cov)

    def predict(self, swarm: Swarm, arguments: dict[str, Any]) -> Swarm:
        motion, jobs = self.mapped_motion(arguments, Moves(self.space)), []

        def moving(points: np.ndarray, seed: int, parents: np.ndarray | None = None) -> Job:
            """Always through parents, so that one kernel serves."""
            parents = self.own_places[: len(points)] if parents is None else parents
            return motion.job(points, arguments, None, parents, seed, watch=True)

        def move(points: np.ndarray, seed: int) -> np.ndarray:
            over_chunks(len(points), job := moving(points, seed))
            return job.out

        if swarm.ess >= self.threshold * self.count:
            swarm = swarm._replace(parents=None, origins=None)
        elif swarm.stirred:
            jobs.append(self._resampling(swarm, _MOVING))
            swarm = self._evenly(swarm.points, swarm.loglik, swarm.seed, True, swarm.latest, jobs[0].out)
        else:
            swarm = self._renewed(swarm, move)
        seed = mix(swarm.seed, _NEXT)
        jobs.append(moving(swarm.points, seed, swarm.parents) if swarm.origins is None else moving(swarm.origins, seed))
        points = jobs[-1].out
        if over_chunks(self.count, *jobs):
            if not np.isfinite(points[swarm.logs > -math.inf]).all():
                raise motion.failure(arguments)
            points[swarm.logs == -math.inf] = self.point
        return self._constrained(swarm._replace(points=points, tallied=[], seed=seed))

    def update(self, swarm: Swarm, sensor: str | None, reading: Any, arguments: dict[str, Any]) -> Swarm:
        reading = np.array(reading, float, ndmin=1)
        if all(map(math.isnan, reading.flat)):
            return swarm
        if self.model.motion is None and swarm.ess < self.threshold * self.count:  # no move will come to do it
            swarm = self._renewed(swarm)
            points = swarm.points[swarm.parents] if swarm.origins is None else swarm.origins
            swarm = swarm._replace(points=points, seed=mix(swarm.seed, _NEXT), parents=None, origins=None)
        density = self.mapped_sensor(sensor, arguments, Density())
        gain = density.job(swarm.points, arguments, reading)
        found = tally(self.space, swarm.points, swarm.logs, gain)
        if math.isnan(found.log_total):
            raise breakdown(title(sensor), HERE, arguments)
        if found.log_total == -math.inf:
            raise ModelError(
                f"the weights collapse {HERE}: the {title(sensor)}'s reading is impossible for every particle. Give "
                "the sensor noise and heavy tails (StudentT, Mixture), widen the prior, or use more particles"
            )
        if not swarm.stirred:
            swarm = swarm._replace(latest=swarm.latest | {sensor: (reading, arguments)})
        return swarm.weighted(found, swarm.loglik + found.log_total - swarm.log_total)

    def last_smoothed(self, swarm: Swarm) -> Paths:
        indices = self._parents(swarm, _ENDING)[: self.count]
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
        density, rng = (
            self.mapped_motion(arguments, Density(space)),
            _generator(filtered.seed, _PROPOSING),
        )
        fit, pool = density(filtered.points, arguments, arrivals, indices)[:, 0], self._parents(filtered, _POOLING)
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
            found, state = tally(self.space, padded(state.points), self.even), state.filtered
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
