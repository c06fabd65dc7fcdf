"""What a run of the model found at each step, and how that is set against other runs."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...model.rotation import SO3, conjugate
from ...run.trajectory import Trajectory
from ..strapdown import rotate
from .model import FIX_TAILS, REVERSING
from .rig import Rig

CONTRADICTION = 4.5  # deviations
ROUGHNESS = 4.0  # by which the log-likelihoods of filters that are far from linear differ for no reason
SIDEWAYS = 0.3  # m/s
PERSISTENT = 2.0  # s
_SO3 = SO3()


class Solution(NamedTuple):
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
    slopes: np.ndarray

    @staticmethod
    def of(path: Trajectory, rig: Rig) -> Solution:
        means = {name: path[name].mean.T.copy() for name in Solution._fields if name not in ("t", "cov", "attitude")}
        means["attitude"] = conjugate(path["view"].mean.T)
        if rig.slip:
            means["velocity"] = rotate(means["attitude"], means["velocity"])
        cov = np.array([path[name].cov.transpose(1, 2, 0) for name in ("position", "velocity", "view")])
        return Solution(t=path.t, cov=cov, **means)

    def after(self, backward: Solution) -> Solution:
        """Joined to what led up to it, which was found with time reversed."""
        signs = dict.fromkeys(REVERSING, -1.0) | {"t": -1.0}
        earlier = (signs.get(name, 1.0) * part[..., :0:-1] for name, part in backward._asdict().items())
        return Solution(*(np.concatenate(parts, axis=-1) for parts in zip(earlier, self, strict=True)))

    def minus(self, other: Solution) -> np.ndarray:
        """(3, 3, N), as in `cov`."""
        turn = _SO3.minus(conjugate(self.attitude), conjugate(other.attitude))
        return np.array([self.position - other.position, self.velocity - other.velocity, turn])

    def unless(self, condition: np.ndarray, other: Solution) -> Solution:
        return Solution(*(np.where(condition, theirs, mine) for mine, theirs in zip(self, other, strict=True)))

    def with_mounting_error(self, free: Solution, causal: bool) -> Solution:
        """Wheels tell the vehicle's yaw. The IMU's is known only as well as the `free` solution has ever known it."""
        bound = free.cov[2, 2, 2] + self.minus(free)[2, 2] ** 2
        cov = self.cov.copy()
        cov[2, 2, 2] = np.maximum(cov[2, 2, 2], np.minimum.accumulate(bound) if causal else np.quantile(bound, 0.1))
        return self._replace(cov=cov)

    def slides(self, free: Solution, rig: Rig, is_blind: np.ndarray) -> np.ndarray:
        """Where, for some seconds, the `free` solution goes sideways, and this one that rolls lies outside its region.

        A true constraint would only narrow that region (Hausman's test). In an outage it rests on the IMU alone, whose
        errors have heavy tails, and so it takes twice as much.
        """
        gaps, covs = self.minus(free).transpose(0, 2, 1), (free.cov + self.cov).transpose(0, 3, 1, 2)
        sizes = np.sum(gaps * np.linalg.solve(covs, gaps[..., None])[..., 0], axis=-1)
        sideways = np.linalg.norm(rig.axes[1:] @ rotate(conjugate(free.attitude), free.velocity), axis=0)
        is_apart = (sizes.max(axis=0) > (CONTRADICTION * (1 + is_blind)) ** 2) & (sideways > SIDEWAYS)
        return self.t - np.maximum.accumulate(np.where(is_apart, self.t[0], self.t)) > PERSISTENT


def likeliest(solutions: list[Solution], turns: np.ndarray, logliks: np.ndarray) -> Solution:
    """Of those from start headings so far apart, at each step, with a covariance that reaches the others."""
    best, leaders = solutions[0], logliks.argmax(axis=0)
    for k, each in enumerate(solutions[1:], 1):
        best = best.unless(leaders == k, each)
    weights, cov = np.exp((logliks - logliks.max(axis=0)) / ROUGHNESS), best.cov.copy()
    for each, turn, weight in zip(solutions, turns, weights / weights.sum(axis=0), strict=True):
        gap = each.minus(best)
        gap[2, 2] = np.maximum(abs(gap[2, 2]), np.arccos(np.cos(turn - turns[leaders])))  # see `learning.align`
        cov += weight * gap[:, :, None] * gap[:, None]
    return best._replace(cov=cov)


def fix_logliks(path: Trajectory) -> np.ndarray:
    """How well each row's fix was predicted. A constraint earns nothing here for predicting its own zeros."""
    innovations = path.innovations["fix"]
    is_read = np.isfinite(innovations.residual)
    rows, logliks = is_read.any(axis=1), np.zeros(len(is_read))
    cov = np.where(is_read[rows, :, None] & is_read[rows, None], innovations.cov[rows], np.eye(6))
    tails = (FIX_TAILS + is_read[rows].sum(axis=1)) * np.log1p(innovations.nis[rows] / FIX_TAILS)
    logliks[rows] = -0.5 * (np.linalg.slogdet(cov)[1] + tails)
    return logliks
