"""A stretch of an IMU's log, and how still gravity and the magnetic field stand when the gyro turns them."""

from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...model.earth import STANDARD_GRAVITY as GRAVITY

BRIEF = 2.0  # s, over which a gyro's bias turns little
LONG = 10.0  # s, over which a body's own acceleration averages to much less than gravity
_BLOCK = 0.1  # s, over which vibration cancels
_MOST_ROWS = 20_000


class ImuExcerpt:
    """The liveliest stretch of a log, on which to try out what its readings might mean.

    `t` is sorted, `turns` are the gyro's rotation vectors since the row before, and a row of zeros in `accel` or `mag`
    is no reading. `integrate` gives the rotation matrices after each of such turns.
    """

    def __init__(
        self,
        t: np.ndarray,
        turns: np.ndarray,
        accel: np.ndarray,
        mag: np.ndarray | None,
        integrate: Callable[[np.ndarray], np.ndarray],
    ) -> None:
        sizes = norms(accel)
        sizes = sizes[sizes > 0]
        self.accel_sizes = sizes[:: 1 + len(sizes) // _MOST_ROWS] / GRAVITY
        self.duration = t[-1] - t[0]
        travel = np.cumsum(np.sqrt(norms(turns)))  # roots, so that lasting movement outweighs one jolt
        start = int((travel[_MOST_ROWS:] - travel[:-_MOST_ROWS]).argmax()) if len(t) > _MOST_ROWS else 0
        rows = slice(start, start + _MOST_ROWS)
        self.turns = turns[rows]
        self._integrate = integrate
        self.accel = FixedVector(t[rows], accel[rows])
        self.mag = FixedVector(t[rows], np.zeros_like(self.turns) if mag is None else mag[rows])
        self.stated = self.frames(1.0)

    def frames(self, factor: float) -> np.ndarray:
        """The sensor's rotations (T, 3, 3) if the gyro were multiplied by this."""
        return self._integrate(factor * self.turns)

    def frames_on(self, axes: np.ndarray, bias: np.ndarray | float = 0.0) -> np.ndarray:
        """The same, if it were multiplied by this matrix, after a bias was taken from each of its turns."""
        return self._integrate((self.turns - bias) @ axes.T)


class FixedVector:
    """The readings of a vector that is fixed in the world, in blocks that are grouped into windows."""

    def __init__(self, t: np.ndarray, readings: np.ndarray) -> None:
        is_read = norms(readings) != 0
        self.rows = slice(None) if is_read.all() else is_read  # which copies nothing
        self.readings = readings[self.rows]
        self.blocks = _runs((t[self.rows] - t[0]) // _BLOCK)
        self.t = t[self.rows][self.blocks] - t[0]
        self.windows = _runs(self.t // BRIEF)
        self.body = run_means(self.readings, self.blocks)
        self.power = float(np.sum(self.body**2))
        self.unturned = float(np.sum(self.changes(self.body) ** 2))
        # Only a clear turn is evidence.
        self.turns_clearly = len(self.t) > 10 and self.unturned > 0.03 * np.max(norms(self.body)) ** 2

    def changes(self, values: np.ndarray) -> np.ndarray:
        """Each block's departure from the mean of its window."""
        counts = np.diff(self.windows, append=len(values))
        return np.asarray(values - np.repeat(run_means(values, self.windows), counts, axis=0))

    def turned(self, frames: np.ndarray) -> np.ndarray:
        return run_means(np.einsum("tij,tj->ti", frames[self.rows], self.readings), self.blocks)

    def wander(self, frames: np.ndarray) -> float:
        """How far the vector is from standing still under these rotations."""
        world = self.turned(frames)
        spun_away = np.maximum(norms(self.body) ** 2 - norms(world) ** 2, 0)  # a mean of nothing is not still
        return float(np.sum(self.changes(world) ** 2) + spun_away.sum())

    def sway(self, frames: np.ndarray, spans: list[float]) -> np.ndarray:
        """The mean square of its change over each span of seconds, less what a gyro's bias would explain.

        Shaking, which hides a wrong turn from `wander`, cancels under a smooth window of twice that span.
        """
        world, poses = self.turned(frames), frames[self.rows][self.blocks]
        by_bias = np.cross(poses, world[:, :, None], axis=1)
        steps = np.dstack([np.diff(world, axis=0), by_bias[1:] + by_bias[:-1]])
        sways = []
        for span in spans:
            half = int(np.clip(round(span / np.median(np.diff(self.t))), 1, len(steps) // 4))
            windows = sliding_window_view(steps, 2 * half + 1, axis=0)[:: max(half // 2, 1)]
            changes, biased = np.hsplit((windows @ np.hanning(2 * half + 1)).reshape(-1, 4), [1])
            sways.append(3 * np.mean((changes - biased @ np.linalg.lstsq(biased, changes)[0]) ** 2))
        return np.array(sways)

    def lasting(self, frames: np.ndarray) -> np.ndarray:
        """The size of its mean over each long window, under these rotations."""
        windows = np.arange(count := max(int(self.t[-1] // LONG), 1)) * len(self.t) // count
        return norms(run_means(self.turned(frames), windows))


def norms(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(np.sqrt(np.einsum("ti,ti->t", vectors, vectors)))


def _runs(labels: np.ndarray) -> np.ndarray:
    """Where each run of equal labels starts."""
    return np.flatnonzero(np.diff(labels, prepend=-1))


def run_means(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    counts = np.diff(starts, append=len(values)).reshape(-1, *[1] * (values.ndim - 1))
    return np.asarray(np.add.reduceat(values, starts) / counts)
