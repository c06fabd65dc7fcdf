"""What a run of the model found at each step, and how that is set against other runs."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...model.rotation import SO3
from ...run.trajectory import Trajectory
from ..strapdown import rotate
from .model import FIX_TAILS
from .rig import Rig

CONTRADICTION = 5.0  # deviations
_SO3 = SO3()


class Solution(NamedTuple):
    """Rows come last. The velocity is over the ground, and `cov` is (3, 3, 3, N): of position, velocity and attitude."""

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
        means = {name: path[name].mean.T.copy() for name in Solution._fields if name not in ("t", "cov")}
        if rig.slip:
            means["velocity"] = rotate(means["attitude"], means["velocity"])
        cov = np.array([path[name].cov.transpose(1, 2, 0) for name in ("position", "velocity", "attitude")])
        return Solution(t=path.t, cov=cov, **means)

    def minus(self, other: Solution) -> np.ndarray:
        """(3, 3, N), as in `cov`."""
        turn = _SO3.minus(self.attitude, other.attitude)
        return np.array([self.position - other.position, self.velocity - other.velocity, turn])

    def unless(self, condition: np.ndarray, other: Solution) -> Solution:
        return Solution(*(np.where(condition, theirs, mine) for mine, theirs in zip(self, other, strict=True)))

    def contradicts(self, free: Solution) -> np.ndarray:
        """A true constraint narrows the free solution's region, and so stays within it. This is Hausman's test."""
        gaps, covs = self.minus(free).transpose(0, 2, 1), free.cov.transpose(0, 3, 1, 2)
        sizes = np.sum(gaps * np.linalg.solve(covs, gaps[..., None])[..., 0], axis=-1)
        return sizes.max(axis=0) > CONTRADICTION**2


def likeliest(solutions: list[Solution], logliks: np.ndarray) -> Solution:
    """At each step, given each one's log-likelihood there, with a covariance that reaches the others."""
    best, leaders = solutions[0], logliks.argmax(axis=0)
    for k, each in enumerate(solutions[1:], 1):
        best = best.unless(leaders == k, each)
    weights = np.exp(logliks - logliks.max(axis=0))
    cov = best.cov.copy()
    for each, weight in zip(solutions, weights / weights.sum(axis=0), strict=True):
        gap = each.minus(best)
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
