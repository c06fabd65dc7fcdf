"""Boxes in an image. Sizes are logarithms, so they stay positive, and every noise is a share of the box's own size."""

from typing import Any, NamedTuple

import numpy as np

from ...compiler import jit
from ...compiler.cache import kernel
from ...compiler.entry import REFUSED
from ...compiler.graph import INT, call, maximum, minimum
from ...compiler.program import Program
from ...model.gaussian import Gaussian
from ...model.model import Model
from .checks import BadDetection
from .geometry import DetectionGeometry
from .ledger import Policy

EDGE_ERROR = np.array([0.08, 0.03, 0.14, 0.07])  # of a confident detection's x, y, width and height, in box sizes
DOUBT = 2.5  # how many times that error is added at a score of zero
# The next three are in units of the box's longer side along x, and of its shorter side along y.
SPEED = 1.0  # of a new box, per second
ACCELERATION = 0.25  # how far that velocity wanders in a second
SHAKE = np.array([0.08, 0.2])  # how far the camera moves the box in a second
GROWTH = np.array([0.4, 0.15])  # how far the logarithms of the width and height wander in a second
CLUTTER = 0.1  # false boxes per frame, within one box's area and a factor of e in each size
POLICY = Policy(confirm=1.5, ceiling=6.0, coast=-2.0, patience=1.5)


class Box(NamedTuple):
    centre: Any
    log_size: Any
    velocity: Any


def _squared_sides(log_width: Any, log_height: Any) -> np.ndarray:
    """The longer, then the shorter: people mostly move across the image, and squarer things every way."""
    return np.exp(2 * np.array([np.maximum(log_width, log_height), np.minimum(log_width, log_height)]))


def _drift(box: Box, dt: float) -> Gaussian:
    """Constant velocity, as in `ConstantVelocity`, with a random walk of the centre and the size on top."""
    area, zero = _squared_sides(*box.log_size), np.zeros(2)
    push = area * ACCELERATION**2 * dt
    own = Box(area * SHAKE**2 * dt + push * dt * dt / 12, GROWTH**2 * dt, push)
    noise = Gaussian(Box(zero, zero, zero), var=np.concatenate(own))
    return noise.map(
        lambda e: Box(
            box.centre + (box.velocity + e.velocity / 2) * dt + e.centre,
            box.log_size + e.log_size,
            box.velocity + e.velocity,
        )
    )


def _detect(box: Box, score: float = 1.0) -> Gaussian:
    scale = np.concatenate([np.exp(box.log_size), np.ones(2)])
    return Gaussian(np.concatenate([box.centre, box.log_size]), std=EDGE_ERROR * scale * (1 + DOUBT * (1 - score)))


def box_model() -> Model:
    """The prior's velocity is for a box of unit size: `BoxGeometry.launch` scales it."""
    zero = np.zeros(2)
    return Model(Gaussian(Box(zero, zero, zero), std=[*[np.inf] * 4, SPEED, SPEED]), _drift, _detect)


@kernel
def _reading() -> Program:
    """Writes each box's centre and log size. It stops at a box that has no size, and returns its row."""
    p = Program()
    boxes, readings = p.array("boxes", ("boxes", 4)), p.array("readings", ("boxes", 4), writable=True)
    for k in p.loop(p.size("boxes")):
        left, top, right, bottom = boxes[k].read()
        p.stop((right <= left) | (bottom <= top), k)
        readings[k] = [0.5 * (left + right), 0.5 * (top + bottom), call("log", right - left), call("log", bottom - top)]
    return p


@kernel
def _sharing() -> Program:
    """Adds the trusted boxes' mean change of centre and velocity, weighted by 1 / height, to the missed ones."""
    p, moving = Program(), (0, 1, 4, 5)
    states, before = p.array("states", ("tracks", "columns"), writable=True), p.array("before", ("tracks", 6))
    trusted, missed = (p.array(name, (name,), kind=INT) for name in ("trusted", "missed"))
    p.stop((p.size("columns") < 6) | (p.size("tracks") < 1), REFUSED)
    track = lambda index: minimum(maximum(index, 0), p.size("tracks") - 1)
    mass, *sums = (p.variable(0.0) for _ in range(1 + len(moving)))
    for k in p.loop(p.size("trusted")):
        weight = call("exp", -before[(row := track(trusted[k])), 3])
        mass.value += weight
        for change, i in zip(sums, moving, strict=True):
            change.value += weight * (states[row, i] - before[row, i])
    share = p.size("trusted") / (p.size("trusted") + 2) / mass.value  # a few boxes may well move alike by chance
    for k in p.loop(p.size("missed")):
        for change, i in zip(sums, moving, strict=True):
            states[track(missed[k]), i] += share * change.value
    return p


class BoxGeometry(DetectionGeometry):
    """Detections and positions are left, top, right, bottom."""

    def readings(self, detections: np.ndarray) -> np.ndarray:
        readings = np.empty(detections.shape)
        if (row := jit.checked(_reading()(detections, readings))) is not None:
            raise BadDetection(
                row,
                f"is {detections[row].tolist()}, an inverted or empty box: give left, top, right, bottom, with "
                "right > left and bottom > top. If these are left, top, width, height, add the corner to the size",
            )
        return readings

    def log_volume(self, readings: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return (readings[:, 2] + readings[:, 3])[rows]

    def launch(self, states: np.ndarray, variances: int) -> None:
        states[:, variances + 4 : variances + 6] *= _squared_sides(states[:, 2], states[:, 3]).T

    def share(self, states: np.ndarray, before: np.ndarray, trusted: np.ndarray, missed: np.ndarray) -> None:
        """When the camera turns, every box moves alike. Small boxes are far away, so they show it best."""
        if len(trusted):
            jit.checked(_sharing()(states, before, trusted, missed))

    def position(self, mean: np.ndarray) -> np.ndarray:
        half = 0.5 * np.exp(mean[:, 2:4])
        return np.concatenate([mean[:, :2] - half, mean[:, :2] + half], axis=1)

    def velocity(self, mean: np.ndarray) -> np.ndarray:
        return mean[:, [4, 5, 4, 5]]

    def std(self, mean: np.ndarray, cov: np.ndarray) -> np.ndarray:
        var = cov.diagonal(axis1=1, axis2=2)
        return np.tile(np.sqrt(var[:, :2] + 0.25 * np.exp(2 * mean[:, 2:4]) * var[:, 2:4]), 2)
