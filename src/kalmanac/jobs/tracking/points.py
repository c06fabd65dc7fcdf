"""Points on a road, a floor, a slide or a screen. Their scale starts at that of traffic, and is learnt from the frames.

The lesson comes from three frames in a row and not from the tracks, because at a wrong scale there are no tracks.
"""

from __future__ import annotations

import math
from copy import copy
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from ...methods.kalman.gate import gate_limits
from ...model.gaussian import Gaussian
from ...model.kinematic import ConstantVelocity
from ...model.model import Model
from ...model.sensors import Position
from .detector import extent_of
from .geometry import DetectionGeometry
from .ledger import Policy

STD, SPEED, ACCELERATION = 0.3, 12.0, 4.0  # of traffic, in metres and seconds
POLICY = Policy(coast=6.5, patience=1.5, relative=0.25)  # only a track at the ceiling outlasts a miss
PROBES = 32  # points followed through three frames, at most
CLEAR = 0.1  # the chance that a nearest neighbour in pure clutter stands out as much as one that is believed
FEWEST, KEPT = 6, 200  # samples that the scale rests on
EVERY = 10  # frames between lessons, once there are enough samples
QUANTILE = 0.3  # of the errors; a low one, because wrong neighbours only ever add large errors


def point_model(dims: int) -> Model:
    """The prior's velocity has unit spread: `PointGeometry.launch` scales it."""
    form = ConstantVelocity(dims, diffusion=1.0).State

    def drift(state: Any, dt: float, acceleration: float) -> Gaussian:
        return ConstantVelocity(dims, diffusion=acceleration**2)(state, dt)

    prior = Gaussian(form(np.zeros(dims), np.zeros(dims)), std=np.repeat([np.inf, 1.0], dims))
    return Model(prior, drift, Position(std="std"))


def _nearest(points: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each point's nearest among the others, and whether that is clearly nearer than the next."""
    distances, each = cdist(points, others), np.arange(len(points))
    best = distances.argmin(axis=1)
    least, distances[each, best] = distances[each, best], np.inf
    return others[best], least < CLEAR ** (1 / points.shape[1]) * distances.min(axis=1)


class PointGeometry(DetectionGeometry):
    """Holds the three scales. Those given as None are learnt."""

    def __init__(self, model: Model, std: float | None, speed: float | None, acceleration: float | None) -> None:
        super().__init__(model.prior.space)
        self.given, self.frames = (std, speed, acceleration), 0
        self.recent: tuple[tuple[float, np.ndarray], ...] = ()
        self.samples = np.empty((0, 2))  # an error as a multiple of traffic's, and a speed
        self._rescale(1.0, 0.0)

    def _rescale(self, scale: float, speed: float) -> None:
        learnt = STD * scale, max(SPEED * max(scale, 1.0), speed), ACCELERATION * scale
        std, self.speed, acceleration = (own or x for own, x in zip(self.given, learnt, strict=True))
        self.inputs = {"std": np.array([std]), "acceleration": np.array([acceleration])}

    def launch(self, states: np.ndarray, variances: int) -> None:
        states[:, variances + self.rate[0] : variances + self.rate[-1] + 1] *= self.speed**2

    def taught(self, points: np.ndarray, t: float) -> PointGeometry:
        if all(self.given) or not len(points) or (self.recent and t == self.recent[-1][0]):
            return self
        new = copy(self)
        new.frames, new.recent = self.frames + 1, (*self.recent[-1:], (t, points.copy()))
        if len(self.recent) == 2 and (len(self.samples) < KEPT or self.frames % EVERY == 0):
            new._learn(*self.recent, (t, points))
        return new

    def _learn(self, *frames: tuple[float, np.ndarray]) -> None:
        """Carry some points on in a straight line from the frame before, and see how far they land from a detection."""
        (t0, first), (t1, middle), (t2, last) = frames
        stride, dims, ahead = -(-len(middle) // PROBES), last.shape[1], (t2 - t1) / (t1 - t0)
        middle = middle[self.frames % stride :: stride]
        before, clear_before = _nearest(middle, first)
        guess = middle + ahead * (middle - before)
        after, clear_after = _nearest(guess, last)
        usual = math.sqrt(STD**2 * (1 + (1 + ahead) ** 2 + ahead**2) + ACCELERATION**2 * (t2 - t1) ** 2 * (t2 - t0) / 3)
        lengths = np.linalg.norm([(after - guess) / usual, (after - before) / (t2 - t0)], axis=2).T
        self.samples = np.concatenate([self.samples, lengths[clear_before & clear_after]])[-KEPT:]
        if (count := len(self.samples)) >= FEWEST:
            errors, speeds = np.sort(self.samples, axis=0).T
            scale = errors[int(QUANTILE * count)] / math.sqrt(gate_limits(QUANTILE, dims)[-1])
            # A finer scale tolerates less, so it goes no finer than it takes to tell neighbours apart.
            spacing = math.exp((np.log(np.maximum(extent_of(last), 20 * usual)).sum() - math.log(len(last))) / dims)
            crowded = min(1.0, spacing / (20 * usual)) ** 2
            self._rescale(max(scale, crowded), speeds[count // 2])
