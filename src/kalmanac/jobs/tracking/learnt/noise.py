"""The noise of detections and of motion, by recursive maximum likelihood.

Each track runs a nudged filter for each noise beside its real one. Their differences give the gradient and the Fisher
information of its residual, and the scene takes one scoring step a frame.
"""

import math

import numpy as np

from ....compiler.graph import Value, call, maximum, minimum, select
from ....compiler.program import Program, View
from ..existence.census import RECENT
from ..records import RecordView
from .state import ERROR, FILTERS, NOISES, PUSH, WALK, Axes, scene_layout

# First guesses, in units and frames. A box's unit is its size.
FIRST_NOISE = (0.05, 0.03, 0.02)  # the deviations of ERROR, WALK and PUSH
FIRST_SPEED = 0.3
FIRST_WEIGHT = 2.0  # the information in these guesses
NUDGE = 0.01  # of a log variance
LONGEST_STEP = 0.5  # of a log variance in one frame
WIDEST_RANGE = 8.0  # of a log variance below its first guess, so that exact data leaves some
# A detector repeats most of its error from frame to frame, and a stream shows only the part that changes.
REPEATED = 2.0  # the deviation of the first part over that of the second; for a box, at least the first guess
TAILS = 6  # the degrees of freedom of a residual's Student's t


def weight_of(misfit: Value, axes: Axes) -> Value:
    """Student's weight for a residual of this squared length."""
    return (TAILS + axes.size) / (TAILS + misfit)


def density(misfit: Value, determinant: Value, dims: int) -> Value:
    """Student's, for a residual of this squared length under a scale matrix of this determinant."""
    half, is_odd = divmod(TAILS + dims, 2)
    peak = math.gamma((TAILS + dims) / 2) / math.gamma(TAILS / 2) / (TAILS * math.pi) ** (dims / 2)
    base = 1 + misfit * (1 / TAILS)
    return peak / (math.prod([base] * half) * call("sqrt", determinant * base if is_odd else determinant))


def repeated_error(scene: np.ndarray, axes: Axes, scales: np.ndarray) -> np.ndarray:
    """The variances (K, axes) that no number of detections averages away, for tracks with these squared units."""
    layout = scene_layout(axes)
    is_learnt = layout.field(scene, "given_error") == 0
    var = is_learnt * REPEATED**2 * layout.field(scene, "noise")[:, ERROR, 0]
    if axes.is_box:  # every side errs by a share of the longest, as when an arm is in or out
        squares = scales[:, : axes.places]
        var = np.maximum(var, FIRST_NOISE[ERROR] ** 2 * np.tile(squares.max(axis=1, keepdims=True) / squares, 2))
    return np.asarray(var * scales)


def set_noise(p: Program, scene: RecordView, axes: Axes) -> None:
    """This frame's variances, per second, for each filter."""
    area, rate = scene.unit * scene.unit, 1 / scene.interval
    nudges = np.exp(NUDGE * np.eye(len(NOISES), FILTERS, 1))
    for axis in p.loop(axes.size):
        moves = select(axis < axes.places, 1.0, 0.0)  # a size has no rate: it only walks
        per_second = {ERROR: 1.0, WALK: rate, PUSH: moves * rate * rate * rate}
        given = {ERROR: scene.given_error, WALK: 0.0, PUSH: scene.given_push}
        for noise in NOISES:
            learnt = FIRST_NOISE[noise] ** 2 * call("exp", scene.log_noise[axis, noise]) * area * per_second[noise]
            is_given = (scene.given_error if noise == ERROR else scene.given_push) > 0
            scene.noise[axis, noise] = [select(is_given, given[noise], learnt * x) for x in nudges[noise].tolist()]
        guess = FIRST_SPEED**2 * moves * area * rate * rate
        learnt = (scene.speeds[axis] + FIRST_WEIGHT * guess) / (scene.launches + FIRST_WEIGHT)
        scene.speed[axis] = select(scene.given_speed > 0, scene.given_speed, learnt)


def add_lesson(
    gradient: View, information: View, residuals: np.ndarray, variances: np.ndarray, weight: Value, trust: Value
) -> None:
    """Add what one axis's residual, in each filter, says of the noises."""
    precision = 1 / variances[0]
    moves = [(residuals[0] - x) * (1 / NUDGE) for x in residuals[1:]]
    widenings = [(x * precision - 1) * (1 / NUDGE) for x in variances[1:]]
    pull = weight * residuals[0] * precision
    excess = 0.5 * (pull * residuals[0] - 1)
    for i in NOISES:
        gradient[i] += trust * (pull * moves[i] + excess * widenings[i])
        for j in range(i + 1):
            information[i, j] += trust * precision * moves[i] * moves[j] + 0.5 * trust * widenings[i] * widenings[j]


def take_step(p: Program, scene: RecordView, gradients: View, count: Value, axes: Axes) -> None:
    """One step of Fisher scoring, after `count` matches have added their lessons."""
    scene.lessons += minimum(count, 1.0)
    kept = 1 - minimum(count, 1.0) / (1 + RECENT * scene.lessons)
    for axis in p.loop(axes.size):
        information = scene.information[axis].read()
        lower = [[information[max(i, j), min(i, j)] + FIRST_WEIGHT * (i == j) for j in NOISES] for i in NOISES]
        for noise, step in enumerate(_solve(lower, list(gradients[axis].read()))):
            step = minimum(maximum(step, -LONGEST_STEP), LONGEST_STEP)
            scene.log_noise[axis, noise] = maximum(scene.log_noise[axis, noise] + step, -WIDEST_RANGE)
        scene.information[axis] = information * kept


def _solve(matrix: list[list[Value]], right: list[Value]) -> list[Value]:
    """Gauss-Jordan elimination, which a positive definite matrix needs no pivoting for."""
    for i, pivot in enumerate(matrix):
        for j, row in enumerate(matrix):
            if j != i:
                factor = row[i] / pivot[i]
                row[:] = [x - factor * y for x, y in zip(row, pivot, strict=True)]
                right[j] = right[j] - factor * right[i]
    return [x / matrix[i][i] for i, x in enumerate(right)]
