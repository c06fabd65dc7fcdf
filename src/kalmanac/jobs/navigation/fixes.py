"""A receiver's fixes, in a frame that is fixed to the Earth at the first of them."""

from __future__ import annotations

import math
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import pymap3d

from ...model.earth import Earth
from ...model.rotation import Rotation, conjugate, exp, multiply
from ...tables.fixes import LEAST_ERROR, RECEIVER_ERROR, VERTICAL
from ...tables.geodesy import to_metres
from ..smoothing.gps.model import REFLECTION
from ..smoothing.gps.relief import RELIEF
from ..smoothing.gps.rounding import rounding_of_degrees
from ..smoothing.repeats import are_held
from ..strapdown import rotate
from .screening import true_fixes

STEP = 0.21  # s between the filter's steps: a little over a fifth, so that none falls just short of a fix
VELOCITY_ERROR = 0.3  # m/s, where the receiver does not say
FLICKER = 2.0  # the factor by which a stated error may change, while the error itself goes on as it was
OUTAGE = 3.0  # s without a fix


class Fixes(NamedTuple):
    """Seconds in order, degrees and metres. All but the first three may be NaN."""

    t: np.ndarray
    lat: np.ndarray
    lon: np.ndarray
    height: np.ndarray
    std: np.ndarray  # (N, 3) east, north and up
    velocity: np.ndarray  # (N, 3) likewise
    velocity_std: np.ndarray  # (N,)


class LocalFrame:
    """East, north and up at an origin."""

    def __init__(self, lat: float, lon: float, height: float) -> None:
        self.origin = (lat, lon, height)
        self.earth = Earth.at(lat, height)

    def metres(self, lat: np.ndarray, lon: np.ndarray, height: np.ndarray) -> np.ndarray:
        return np.array(pymap3d.geodetic2enu(lat, lon, height, *self.origin))

    def degrees(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return pymap3d.enu2geodetic(*positions, *self.origin)

    def levelling(self, lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
        """Quaternions (4, N) from this frame to east, north and up at other places."""
        return multiply(conjugate(_to_earth_centred(lat, lon)), _to_earth_centred(*map(np.array, self.origin[:2])))


def _to_earth_centred(lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    zero = np.zeros(lat.shape)
    return multiply(
        exp(np.array([zero, zero, np.radians(lon + 90)])), exp(np.array([np.radians(90 - lat), zero, zero]))
    )


class LocalFixes:
    """The fixes that are used, at most one a step. `readings` are position and velocity, on each fix's level axes."""

    def __init__(self, fixes: Fixes, error: float | None, causal: bool) -> None:
        rounding = rounding_of_degrees(fixes.lat, fixes.lon, np.zeros(len(fixes.t), int), is_causal=False)[0]
        rows, is_astray = true_fixes(fixes.t, fixes.lat, fixes.lon, fixes.std[:, 0], causal)
        self._heard, rows = (fixes.t[rows], to_metres(fixes.lat[rows], fixes.lon[rows])), rows[~is_astray]
        fixes = Fixes(*(part[rows[_first_in_each(fixes.t[rows], STEP - 0.01)]] for part in fixes))
        has_height = ~np.isnan(fixes.height)
        height = _held(fixes.height, 0.0)
        self.t = fixes.t
        self.has_height = bool(has_height.any())
        # A height that never changes is a placeholder, or a receiver with too few satellites to find one.
        self.hidden_relief = RELIEF if self.has_height and np.ptp(height[has_height]) == 0 else 0.0
        if len(rows := np.flatnonzero(has_height)):  # one that sticks for a while is missing
            has_height[rows] = ~are_held(fixes.t[rows], np.zeros(len(rows), int), height[rows], causal)
        self.frame = LocalFrame(fixes.lat[0], fixes.lon[0], height[0])
        self.positions = self.frame.metres(fixes.lat, fixes.lon, height)
        levelling = self.frame.levelling(fixes.lat, fixes.lon)
        self.level = np.ascontiguousarray(Rotation.of(levelling).as_matrix().transpose(2, 0, 1))
        self.readings = np.hstack([rotate(levelling, self.positions).T, fixes.velocity])

        level = np.column_stack([_held(np.where(x > 0, x, np.nan), RECEIVER_ERROR) for x in fixes.std.T[:2]])
        up = np.where(fixes.std[:, 2] > 0, fixes.std[:, 2], VERTICAL * level.max(axis=1))
        velocity = np.where(fixes.velocity_std > 0, fixes.velocity_std, VELOCITY_ERROR)
        self.std = np.column_stack([level, np.where(has_height, up, RELIEF), velocity, velocity, velocity])
        np.maximum(self.std, LEAST_ERROR, out=self.std)
        if error is not None:
            self.std[:, :3] *= error / self.std[:, :1]
        self.std[:, :2][FLICKER * self.std[:, :2] < rounding] = rounding  # the log has lost what the receiver knew
        self.steady_std = np.column_stack([_past_flicker(x) for x in self.std.T[:3]])
        self.states_error = bool((fixes.std[:, 0] > 0).any())
        self.is_sparse = _first_in_each(self.t, 1.0)
        self.reaches = np.maximum(2 * self.std[:, :2].max(axis=1), 0.5)  # m that no error explains
        self.leaving, self.gone = self._departure()
        self.strides = self._strides()

    def _departure(self) -> tuple[float, float]:
        """When it was last where it began, and when it was clearly gone. Both are infinite if it never left."""
        rows = np.flatnonzero(self.is_sparse)
        home = np.median(self.positions[:, rows[:3]], axis=1, keepdims=True)
        reaches = np.hypot(*(self.positions[:, rows] - home)[:2]) / self.reaches[rows]
        gone = np.flatnonzero(np.convolve(reaches > 3, np.ones(3))[: len(rows)] == 3)
        if not len(gone):
            return math.inf, math.inf
        return self.t[rows[np.flatnonzero(reaches[: gone[0]] < 1).max(initial=0)]], self.t[rows[gone[0]]]

    def _strides(self) -> np.ndarray:
        """The times at which it had moved again by more than its error: a measure of what there is to learn from."""
        rows = np.flatnonzero(self.is_sparse & (self.t >= self.leaving))
        found = rows[:1].tolist()
        for row in rows[1:].tolist():
            east, north, _ = self.level[row] @ (self.positions[:, row] - self.positions[:, found[-1]])
            if math.hypot(east, north) > self.reaches[row]:
                found.append(row)
        return self.t[found[1:]]

    def dissent(self, t: np.ndarray, lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
        """At each point of a route, how far from it the last fix lay, if that is beyond any reflection."""
        times, places = self._heard
        steps = np.searchsorted(t, times, "right") - 1
        metres = np.linalg.norm(places - to_metres(lat, lon)[:, steps], axis=0) * (steps >= 0)
        return np.asarray(np.append(0.0, metres * (metres > REFLECTION))[np.searchsorted(times, t, "right")])

    def in_outage(self, t: np.ndarray, causal: bool) -> np.ndarray:
        """Whether each time is in an outage, or so near one that its effects remain."""
        ends = np.r_[-np.inf, self.t, np.inf]
        gaps = np.flatnonzero(np.diff(ends) > OUTAGE)
        opens, closes = ends[gaps] + (OUTAGE if causal else -OUTAGE), ends[gaps + 1] + OUTAGE
        return np.searchsorted(opens, t) > np.searchsorted(closes, t)

    def start(self, time: float) -> tuple[np.ndarray, np.ndarray, float]:
        """A position and a velocity, from the next few fixes, which are not all wild. Also the time of the last."""
        rows = np.flatnonzero(self.is_sparse)
        rows = rows[min(np.searchsorted(self.t[rows], time), max(len(rows) - 5, 0)) :][:5]
        t, positions = self.t[rows], self.positions[:, rows]
        first, second = np.triu_indices(len(rows), 1)
        velocity = np.median((positions[:, second] - positions[:, first]) / (t[second] - t[first]), axis=1)
        return np.median(positions - np.outer(velocity, t - time), axis=1), velocity, t[-1]


def _first_in_each(t: np.ndarray, period: float) -> np.ndarray:
    """The ticks lie a little ahead of whole periods, so that a jittery clock loses no fix to its neighbour."""
    return np.diff(np.floor((t - t[0]) / period + 0.2), prepend=-1) > 0


def _past_flicker(stated: np.ndarray) -> list[float]:
    """It holds its value until the stated error is far from that, and then takes the new one."""
    return list(accumulate(stated.tolist(), lambda held, new: held if 1 / FLICKER <= new / held <= FLICKER else new))


def _held(values: np.ndarray, default: float) -> np.ndarray:
    """With each NaN replaced by the last number, or before the first by the default."""
    is_given = ~np.isnan(values)
    return np.r_[default, values[is_given]][np.cumsum(is_given)]
