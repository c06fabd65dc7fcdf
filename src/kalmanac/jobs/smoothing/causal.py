"""Estimates that use no later row, for the noise and the choice of model as much as for the state.

A column's noise comes from how far its recent readings lie off the line between their neighbours. Several levels and
trends run side by side, and each row comes from whichever has lately predicted best.
"""

from functools import partial
from typing import Any

import numpy as np

from ... import api
from .batch import so_far, within
from .robust import WeightedReadings, off_chord

_NOISE_ROWS = 200
MEDIAN_SIZE = {1: 0.6745, 2: 1.1774}  # of a standard normal vector, by its number of axes
_GATE, _GATE_SIGMAS = 0.999_999, 4.892


def recent_median(values: np.ndarray, track: np.ndarray, rows: int = _NOISE_ROWS) -> np.ndarray:
    """The median of each track's last values. NaN is no value."""
    return within(track, values, lambda value: value.rolling_median(rows, min_samples=1))


def recent_noise(readings: WeightedReadings, rows: int = _NOISE_ROWS) -> np.ndarray:
    """The white noise that would explain the scatter of the last readings, (T,). NaN for a track's first two."""
    off = off_chord(readings)
    track = readings.track
    median = recent_median(off, track, rows)
    mean = within(track, off, lambda value: value.rolling_mean(rows, min_samples=1))
    count = np.maximum(so_far(~np.isnan(off), track), 1)
    # Rounded readings often have a median of zero, and a few readings can agree by luck.
    return np.where(median > 1e-6 * mean, median, mean) / MEDIAN_SIZE[readings.axes] * (1 + 3 / count)


class Choice:
    """For each row, the estimate of whichever filter has lately predicted the readings best.

    A state begins with a value and its rate, which come out as (S, T). `reads` weighs its first numbers into a
    reading. `memory` is in rows.
    """

    def __init__(self, readings: WeightedReadings, noise: np.ndarray, memory: float, reads: tuple[Any, ...]) -> None:
        self.readings, self.noise, self.memory = readings, noise, memory
        self.reads = np.stack(np.broadcast_arrays(noise, *reads)[1:], axis=1)
        self.value, self.rate = np.zeros((2, *readings.y.shape))
        self.std = np.zeros(len(noise))
        self.outlier = np.zeros(len(noise), bool)
        self.loss = np.full(len(noise), np.inf)

    def offer(self, model: Any, **inputs: np.ndarray) -> None:
        """Run one more filter, and take its estimate where it has the best record."""
        means, variances, surprises, losses = zip(
            *(self._along(axis, model, inputs) for axis in range(len(self.value))), strict=True
        )
        # The first readings meet a vague prior, whose width says nothing of the model.
        counts = (self.readings.weight > 0) & (so_far(self.readings.weight > 0, self.readings.track) > 2)
        loss = np.where(counts, sum(losses), np.nan)
        loss = within(self.readings.track, loss, lambda value: value.ewm_mean(span=2 * self.memory).forward_fill())
        loss = np.nan_to_num(loss, nan=np.finfo(float).max)
        better = loss < self.loss
        mean = np.stack(means)[:, better]
        self.value[:, better], self.rate[:, better] = mean[..., 0], mean[..., 1]
        self.std[better] = np.sqrt(np.max(variances, axis=0)[better])
        self.outlier[better] = ((np.max(surprises, axis=0) > _GATE_SIGMAS**2) & counts)[better]
        self.loss[better] = loss[better]

    def _along(self, axis: int, model: Any, inputs: dict[str, np.ndarray]) -> tuple[np.ndarray, ...]:
        path = self.readings.run(partial(api.filter, gate=_GATE), model, axis, **inputs)
        before = path.predicted
        read = slice(self.reads.shape[1])
        variance = np.einsum("ti,tij,tj->t", self.reads, before.cov[:, read, read], self.reads) + self.noise**2
        surprise = (self.readings.y[axis] - np.einsum("ti,ti->t", self.reads, before.mean[:, read])) ** 2 / variance
        return path.mean[:, :2], path.var[:, 0], surprise, np.log(variance) + np.minimum(surprise, _GATE_SIGMAS**2)
