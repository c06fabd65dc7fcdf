"""What a run of the model found at each step, and how that is set against other runs."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...model.rotation import SO3, conjugate
from ...run.trajectory import Trajectory
from ..strapdown import rotate
from .journey import SLIPS, Surprises
from .model import FIX_TAILS, REVERSING
from .rig import Rig

CONTRADICTION = 4.5  # deviations
LUCK = 3.0  # deviations of a difference of log-likelihoods
SIDEWAYS = 0.3  # m/s
PERSISTENT = 3.0  # s for which it must be that large. A larger one takes less
SLIP_READINGS = 5  # over which a slip to one side is summed: some two seconds
SPRINGS = 1.5  # how much more a body may slip upward, as it pitches over a bump, than to the side
REMOTE = 0.003  # a chance that even three deviations do not claim to cover
VERDICT = 5.0  # s of fixes, in which the chance of a slide that they do not bear out falls to 1/e
_SO3 = SO3()


class NavigationSolution(NamedTuple):
    """Rows come last. Velocity is over the ground. `cov` is (3, 3, 3, N): of position, velocity and attitude."""

    t: np.ndarray
    position: np.ndarray
    velocity: np.ndarray
    attitude: np.ndarray
    cov: np.ndarray
    accel_bias: np.ndarray
    gyro_bias: np.ndarray
    gyro_scale: np.ndarray
    lever_arm: np.ndarray
    clock: np.ndarray
    clock_var: np.ndarray
    slopes: np.ndarray

    @staticmethod
    def of(path: Trajectory, rig: Rig) -> NavigationSolution:
        means = {
            name: path[name].mean.T.copy()
            for name in NavigationSolution._fields
            if name not in ("t", "cov", "attitude", "clock_var")
        }
        means["attitude"] = conjugate(path["view"].mean.T)
        if rig.slip:
            means["velocity"] = rotate(means["attitude"], means["velocity"])
        cov = np.array([path[name].cov.transpose(1, 2, 0) for name in ("position", "velocity", "view")])
        return NavigationSolution(t=path.t, cov=cov, clock_var=path["clock"].var, **means)

    def after(self, backward: NavigationSolution) -> NavigationSolution:
        """Joined to what led up to it, which was found with time reversed."""
        signs = dict.fromkeys(REVERSING, -1.0) | {"t": -1.0}
        earlier = (signs.get(name, 1.0) * part[..., :0:-1] for name, part in backward._asdict().items())
        return NavigationSolution(*(np.concatenate(parts, axis=-1) for parts in zip(earlier, self, strict=True)))

    def minus(self, other: NavigationSolution) -> np.ndarray:
        """(3, 3, N), as in `cov`."""
        turn = _SO3.minus(conjugate(self.attitude), conjugate(other.attitude))
        return np.array([self.position - other.position, self.velocity - other.velocity, turn])

    def unless(self, condition: np.ndarray, other: NavigationSolution) -> NavigationSolution:
        return NavigationSolution(
            *(np.where(condition, theirs, mine) for mine, theirs in zip(self, other, strict=True))
        )

    def with_mounting_error(self, free: NavigationSolution, rig: Rig, causal: bool) -> NavigationSolution:
        """Wheels tell the vehicle's yaw. The IMU's is known only as well as the `free` solution has ever known it.

        Without tyres the angle between the two changes with each turn in a current, so the past is no guide.
        """
        bound = free.cov[2, 2, 2] + self.minus(free)[2, 2] ** 2
        if rig.slip == min(SLIPS):
            bound = np.minimum.accumulate(bound) if causal else np.quantile(bound, 0.1)
        cov = self.cov.copy()
        cov[2, 2, 2] = np.maximum(cov[2, 2, 2], bound)
        return self._replace(cov=cov)

    def covering(self, other: NavigationSolution, chance: np.ndarray) -> NavigationSolution:
        """With the spread about this one that there is if, by that chance, the other is right."""
        gap = other.minus(self)
        weight = np.maximum(chance - REMOTE, 0.0)
        return self._replace(cov=self.cov + weight * (gap[:, :, None] * gap[:, None] + other.cov - self.cov))

    def slides(self, free: NavigationSolution, rig: Rig, in_outage: np.ndarray) -> np.ndarray:
        """Where, for some seconds, the `free` solution goes sideways, and this one that rolls lies outside its region.

        A true constraint would only narrow that region (Hausman's test). In an outage it rests on the IMU alone, whose
        errors have heavy tails, and so it takes twice as much.
        """
        gaps = self.minus(free).transpose(0, 2, 1)
        covs = (free.cov + self.cov).transpose(0, 3, 1, 2)
        sizes = np.sum(gaps * np.linalg.solve(covs, gaps[..., None])[..., 0], axis=-1)
        sideways = np.linalg.norm(rig.axes[1:] @ rotate(conjugate(free.attitude), free.velocity), axis=0)
        excess = sizes.max(axis=0) / (CONTRADICTION * (1 + in_outage)) ** 2
        sums = np.cumsum(excess * np.diff(self.t, prepend=self.t[0]))
        return sums - np.maximum.accumulate(np.where((excess > 1) & (sideways > SIDEWAYS), 0.0, sums)) > PERSISTENT


def slide_chance(path: Trajectory, in_outage: np.ndarray) -> np.ndarray:
    """At each step of a filter that rolls, the chance that it was led astray, by what the IMU said of the wheels.

    A slide shows as a run of slips to one side, and a run that is a contradiction makes the odds even. The filter soon
    bends to agree with the wheels, so the doubt lasts until there are fixes to settle it.
    """
    innovations = path.innovations["wheels"]
    rows = np.flatnonzero(np.isfinite(innovations.residual[:, 1]))
    slips = innovations.residual[rows, 1:] / np.sqrt(innovations.cov[rows][:, [1, 2], [1, 2]]) / [1.0, SPRINGS]
    sums = np.cumsum(np.pad(slips, ((SLIP_READINGS, 0), (0, 0))), axis=0)
    runs = (sums[SLIP_READINGS:] - sums[:-SLIP_READINGS]) ** 2 / SLIP_READINGS
    usual = np.cumsum(np.minimum(runs, CONTRADICTION**2), axis=0) / np.arange(1, len(rows) + 1)[:, None]
    log_odds = ((runs / np.maximum(usual, 1.0)).max(axis=1) - CONTRADICTION**2) / 2
    log_chance = np.full(len(path), -np.inf)
    log_chance[rows] = -np.logaddexp(0.0, -log_odds)
    settled = np.cumsum(np.diff(path.t, prepend=path.t[0]) * ~in_outage) / VERDICT
    return np.exp(np.maximum.accumulate(log_chance + settled) - settled)


class Standings(NamedTuple):
    """Of rival runs at each step: the likeliest so far, and by how much each surely trails it, (runs, N)."""

    leaders: np.ndarray
    deficits: np.ndarray

    def final(self, steps: int, runs: np.ndarray) -> Standings:
        """Those of some runs at the last step, for so many steps."""
        leader = np.count_nonzero(runs[: self.leaders[-1]])
        return Standings(np.full(steps, leader), np.repeat(self.deficits[runs, -1:], steps, axis=1))


def standings(logliks: np.ndarray) -> Standings:
    """From each run's log-likelihood at each step. No model is exact, so what luck could give is taken off (Vuong)."""
    totals = np.cumsum(logliks, axis=1)
    steps = np.arange(logliks.shape[1])
    leaders = totals.argmax(axis=0)
    counts = np.maximum(np.cumsum(logliks.any(axis=0)), 1)
    leads = totals[leaders, steps] - totals
    squares = np.zeros(logliks.shape)
    for leader in np.unique(leaders):
        squares[:, leaders == leader] = np.cumsum((logliks - logliks[leader]) ** 2, axis=1)[:, leaders == leader]
    return Standings(leaders, np.maximum(leads - LUCK * np.sqrt(abs(squares - leads**2 / counts)), 0.0))


def likeliest(solutions: list[NavigationSolution], turns: np.ndarray, standing: Standings) -> NavigationSolution:
    """Of those from start headings so far apart, at each step, with a covariance that reaches the others."""
    best = solutions[0]
    leaders = standing.leaders
    for k, each in enumerate(solutions[1:], 1):
        best = best.unless(leaders == k, each)
    weights = np.exp(-standing.deficits)
    cov = best.cov.copy()
    for each, turn, weight in zip(solutions, turns, weights / weights.sum(axis=0), strict=True):
        gap = each.minus(best)
        gap[2, 2] = np.maximum(abs(gap[2, 2]), np.arccos(np.cos(turn - turns[leaders])))  # see `learning.align`
        cov += weight * gap[:, :, None] * gap[:, None]
    return best._replace(cov=cov)


def fix_logliks(innovations: Surprises) -> np.ndarray:
    """How well each row's fix was predicted. A constraint earns nothing here for predicting its own zeros."""
    is_read = np.isfinite(innovations.residual)
    rows = is_read.any(axis=1)
    logliks = np.zeros(len(is_read))
    cov = np.where(is_read[rows, :, None] & is_read[rows, None], innovations.cov[rows], np.eye(6))
    tails = (FIX_TAILS + is_read[rows].sum(axis=1)) * np.log1p(innovations.nis[rows] / FIX_TAILS)
    logliks[rows] = -0.5 * (np.linalg.slogdet(cov)[1] + tails)
    return logliks
