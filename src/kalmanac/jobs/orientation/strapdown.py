"""The work done at the sensor's full rate: integrating the gyro, and summing rows into the filters' longer steps."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ... import api
from ...methods.extended import Extended
from ...model.model import Model
from ...model.rotation import Rotation
from ...run.trajectory import Trajectory

STEP = 0.1  # s between updates. Sums over a step lose nothing that the models use, and they cancel vibration
STRETCH = 12_000  # steps that are estimated at a time
FORESIGHT = 3_000  # steps past its stretch that the smoother sees
AGILITY = 1.0  # rad/s² that a gap may hide, and as much again for each rad/s
NARROWEST = 4.0  # rad/s: just under the smallest usual range, 250°/s
CLIPPING = 0.02  # s: a third too little, for a fifth of a second
UNKNOWN = np.pi**2 / 3  # the variance of an angle that could be anything
_ONE_PASS = Extended(iterations=1)  # these models start where the first readings point, and weigh readings themselves


def matrices(quaternions: np.ndarray) -> np.ndarray:
    """Rotation matrices (T, 3, 3) of quaternions (4, T)."""
    return np.ascontiguousarray(Rotation.of(quaternions).as_matrix().transpose(2, 0, 1))


def rotated(rotations: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return np.einsum("tij,tj->ti", rotations, vectors)


def squared(vectors: np.ndarray) -> np.ndarray:
    return np.einsum("ti,ti->t", vectors, vectors)


def along(cov: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """The variance (N,) of a random vector's product with `direction`."""
    return np.maximum(np.einsum("ti,ti->t", direction, rotated(cov, direction)), 0)


def trailing_mean(t: np.ndarray, values: np.ndarray, span: float | np.ndarray) -> np.ndarray:
    """The mean over the last `span` seconds, and at least two rows, skipping NaN; zero where there is nothing."""
    first = np.minimum(np.searchsorted(t, t - span), np.maximum(np.arange(len(t)) - 1, 0))
    seen = ~np.isnan(values)
    sums, counts = (np.insert(np.cumsum(x, axis=0), 0, 0, axis=0) for x in (np.where(seen, values, 0), seen))
    return np.asarray((sums[1:] - sums[first]) / np.maximum(counts[1:] - counts[first], 1))


class Gyro(NamedTuple):
    """What the gyro says of the time since the row before."""

    rate: np.ndarray  # (T, 3) the last reading
    seen: np.ndarray  # (T,) whether that reading is this row's
    turns: np.ndarray  # (T, 3) rotation vectors
    lost: np.ndarray  # (T,) rad² of turning that a gap or clipping may have hidden


def bridge(t: np.ndarray, gyro: np.ndarray) -> Gyro:
    """Turns from rates that may be NaN. A gap holds the last rate, until the next reading mends that to a ramp."""
    seen = ~np.isnan(squared(gyro))
    readings, times, spans = gyro[seen], t[seen], np.diff(t, prepend=t[0])
    latest = np.cumsum(seen)
    rate = np.vstack([np.zeros(3), readings]).take(latest, axis=0)
    turns = rate * spans[:, None]

    waits = np.diff(times, prepend=times[0])
    overdue = np.maximum(waits - np.r_[waits[:2], waits[1:-1]], 0)
    change = np.diff(readings, axis=0, prepend=readings[:1])
    turns[seen] += change * (waits - spans[seen] - overdue / 2)[:, None]

    age = t - np.r_[t[0], times][latest]
    age[seen] = overdue
    hidden = ((1 + np.sqrt(squared(rate))) * AGILITY * age**2 / 2) ** 2
    lost = np.maximum(hidden - np.r_[0, np.where(seen, 0, hidden)[:-1]], 0)
    lost[seen] += squared(change) * overdue**2 / 12

    # A reading that repeats the largest so far is at the end of the gyro's range, and the truth is somewhere past it.
    size = abs(rate)
    clipped = (size[1:] > NARROWEST) & (size[1:] == size[:-1]) & (size[1:] == np.maximum.accumulate(size)[1:])
    lost[1:] += squared(clipped * rate[1:]) * spans[1:] * CLIPPING * seen[1:]
    return Gyro(rate, seen, turns, np.minimum(lost, UNKNOWN))


class FieldMoments(NamedTuple):
    mean: np.ndarray
    cov: np.ndarray


class Steps:
    """Rows grouped into steps. A step closes on the first row past a tick, so no later row decides where it ends."""

    def __init__(self, t: np.ndarray, causal: bool) -> None:
        closes = np.diff(np.floor((t - t[0]) / STEP + 1e-3), prepend=-1) > 0
        closes[-1] |= not causal
        self.causal, self.row_times, self.row_spans = causal, t, np.diff(t, prepend=t[0])
        self.ends, self.latest = np.flatnonzero(closes), np.cumsum(closes) - 1
        self.t = t[self.ends]
        self.spans = np.diff(self.t, prepend=t[0])

    def estimate(
        self,
        model: Model,
        readings: dict[str, np.ndarray],
        inputs: dict[str, np.ndarray],
        fields: list[str],
        causal: bool = False,
    ) -> dict[str, FieldMoments]:
        """These fields at each step, filtered or smoothed a stretch at a time so that a day's log fits in memory."""

        def run(verb: Callable[..., Trajectory], rows: slice) -> Trajectory:
            y = {name: values[rows].copy() for name, values in readings.items()}
            if rows.start:
                for values in y.values():
                    values[0] = np.nan  # the prior already holds it
            given = {name: values[rows] for name, values in inputs.items()}
            return verb(model, y, self.t[rows], inputs=given, method=_ONE_PASS)

        causal, parts = causal or self.causal, []
        for start in range(0, len(self.t), STRETCH):
            first, stop = max(start - 1, 0), start + STRETCH
            path = run(api.filter, slice(first, stop)) if causal else run(api.smooth, slice(first, stop + FORESIGHT))
            own = slice(start - first, stop - first)
            parts.append(
                {name: FieldMoments(path[name].mean[own].copy(), path[name].cov[own].copy()) for name in fields}
            )
            if stop < len(self.t):
                path = path if causal else run(api.filter, slice(first, stop))
                model = Model(path[-1], model.motion, model.sensor)
        return {
            name: FieldMoments(*map(np.concatenate, zip(*(p[name] for p in parts), strict=True))) for name in fields
        }

    def sum(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values[: self.ends[-1] + 1], np.r_[0, self.ends[:-1] + 1])

    def mean(self, values: np.ndarray, seen: np.ndarray | bool = True) -> np.ndarray:
        """Each step's mean over time of the rows that are `seen`; NaN if there are none."""
        weights = (np.maximum(self.row_spans, 1e-9) * seen).reshape(-1, *[1] * (values.ndim - 1))
        with np.errstate(invalid="ignore"):
            return np.asarray(self.sum(values * weights) / self.sum(weights))

    def around(self, values: np.ndarray, span: float) -> np.ndarray:
        """The mean of steps' values over the last `span` seconds or, offline, as far on either side."""
        past = trailing_mean(self.t, values, span)
        return past if self.causal else (past + trailing_mean(-self.t[::-1], values[::-1], span)[::-1]) / 2

    def to_rows(self, values: np.ndarray) -> np.ndarray:
        """Steps' values (N, k) at every row: held or, offline, interpolated."""
        if self.causal:
            return values.take(self.latest, axis=0)
        return np.column_stack([np.interp(self.row_times, self.t, column) for column in values.T])
