"""What a run of the model found at each step, and how that is set against other runs."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...model.rotation import SO3, conjugate
from ...run.trajectory import Trajectory
from ..strapdown import rotate
from .journey import SLIPS, Surprises
from .model import REVERSING
from .rig import Rig
from .scores import Standings

CONTRADICTION = 4.5  # deviations
SLIPPING = 0.3  # m/s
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

        That is unless the rig knows the mounting better. Without tyres the angle between the two changes with each turn
        in a current, so the past is no guide.
        """
        bound = free.cov[2, 2, 2] + self.minus(free)[2, 2] ** 2
        if rig.slip == min(SLIPS):
            bound = np.minimum.accumulate(bound) if causal else np.quantile(bound, 0.1)
        cov = self.cov.copy()
        cov[2, 2, 2] = np.maximum(cov[2, 2, 2], np.minimum(bound, rig.mounting_error**2))
        return self._replace(cov=cov)

    def covering(self, other: NavigationSolution, chance: np.ndarray) -> NavigationSolution:
        """With the spread about this one that there is if, by that chance, the other is right."""
        gap = other.minus(self)
        weight = np.maximum(chance - REMOTE, 0.0)
        return self._replace(cov=self.cov + weight * (gap[:, :, None] * gap[:, None] + other.cov - self.cov))

    def slides(self, free: NavigationSolution, rig: Rig, has_wheel: bool, in_outage: np.ndarray) -> np.ndarray:
        """Where, for some seconds, the `free` solution slips, and this one that rolls lies outside its region.

        A true constraint would only narrow that region (Hausman's test). In an outage it rests on the IMU alone, whose
        errors have heavy tails, and so it takes twice as much. It is no witness once its error could pass any speed.
        """
        gaps = self.minus(free).transpose(0, 2, 1)
        covs = (free.cov + self.cov).transpose(0, 3, 1, 2)
        sizes = np.sum(gaps * np.linalg.solve(covs, gaps[..., None])[..., 0], axis=-1)
        slip = rig.axes @ rotate(conjugate(free.attitude), free.velocity)
        slip[0] = has_wheel * (np.linalg.norm(free.velocity, axis=0) - np.linalg.norm(self.velocity, axis=0))
        is_witness = np.trace(free.cov[1]) < np.maximum.accumulate(np.sum(self.velocity**2, axis=0))
        is_slipping = is_witness & (np.linalg.norm(slip, axis=0) > SLIPPING)
        excess = sizes[: 1 if rig.rivals else 3].max(axis=0) / (CONTRADICTION * (1 + in_outage)) ** 2
        sums = np.cumsum(excess * np.diff(self.t, prepend=self.t[0]))
        return sums - np.maximum.accumulate(np.where((excess > 1) & is_slipping, 0.0, sums)) > PERSISTENT


def slide_chance(t: np.ndarray, innovations: Surprises) -> np.ndarray:
    """At each step of a filter that rolls, the log of the chance of a sudden slide, by what the IMU said of the wheels.

    It shows as a run of slips to one side, and a run that is a contradiction makes the odds even.
    """
    rows = np.flatnonzero(np.isfinite(innovations.residual[:, 1]))
    slips = innovations.residual[rows] / np.sqrt(np.diagonal(innovations.cov[rows], axis1=1, axis2=2))
    slips = np.nan_to_num(slips) / [1.0, 1.0, SPRINGS]
    sums = np.cumsum(np.pad(slips, ((SLIP_READINGS, 0), (0, 0))), axis=0)
    runs = (sums[SLIP_READINGS:] - sums[:-SLIP_READINGS]) ** 2 / SLIP_READINGS
    usual = np.cumsum(np.minimum(runs, CONTRADICTION**2), axis=0) / np.arange(1, len(rows) + 1)[:, None]
    log_odds = ((runs / np.maximum(usual, 1.0)).max(axis=1) - CONTRADICTION**2) / 2
    log_chance = np.full(len(t), -np.inf)
    log_chance[rows] = -np.logaddexp(0.0, -log_odds)
    return log_chance


def lasting(t: np.ndarray, log_chance: np.ndarray, in_outage: np.ndarray) -> np.ndarray:
    """A filter soon bends to agree with the wheels, so the chance that it was misled lasts until there are fixes."""
    settled = np.cumsum(np.diff(t, prepend=t[0]) * ~in_outage) / VERDICT
    return np.exp(np.maximum.accumulate(log_chance + settled) - settled)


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
        gap[2, 2] = np.maximum(abs(gap[2, 2]), np.arccos(np.cos(turn - turns[leaders])))  # see `start.align`
        cov += weight * gap[:, :, None] * gap[:, None]
    return best._replace(cov=cov)
