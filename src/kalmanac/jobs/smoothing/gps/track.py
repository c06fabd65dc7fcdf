"""A track from its fixes: drop what is no reading, size up the receiver, and estimate, with hindsight or without."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...repeats import find_repeats
from ..batch import Settings, bounds, starts
from ..robust import WeightedReadings, held
from . import hindsight, live
from .doubt import lasting_variance
from .excursions import displacements
from .gaps import gap_variance
from .leaps import find_leaps
from .model import FEWEST_FIXES, REFLECTION, squared
from .receiver import in_epochs, made_up, no_readings, quality


class TrackFixes(NamedTuple):
    """Rows on one clock, in seconds. `points` is Earth-centred (3, T) or heights (1, T), in metres; the rest is (T,).

    `accuracy` is the radius that the receiver states. NaN is no fix, or no figure. `rounding` is the deviation
    that writing too few decimals has added, and `cell` the size of the last decimal of a latitude.
    """

    t: np.ndarray
    track: np.ndarray
    points: np.ndarray
    accuracy: np.ndarray
    hdop: np.ndarray
    rounding: np.ndarray
    cell: np.ndarray


class Receiver(NamedTuple):
    """What was typical, in metres along each axis. `agility` is the track's change of velocity in a second, in m/s."""

    noise: float
    drift: float
    agility: float


@dataclass(frozen=True)
class Track:
    """`position` and `velocity` have the shape of the points, and `std` and `outlier` are (T,). Metres and m/s."""

    position: np.ndarray
    velocity: np.ndarray
    std: np.ndarray
    outlier: np.ndarray
    receiver: Receiver
    jumps: int
    repeats: int


def smooth_fixes(fixes: TrackFixes, settings: Settings) -> Track:
    """Smooth tracks that each begin with a fix."""
    t, track = fixes.t, fixes.track
    rows = np.flatnonzero(~np.isnan(fixes.points[0]))
    readings = WeightedReadings(t[rows], fixes.points[:, rows], np.ones(len(rows)), track[rows])
    repeats = find_repeats(readings.t, readings.y, starts(readings.track))
    dropped, unseen = no_readings(readings, repeats, fixes.rounding[rows], settings.causal)
    dropped |= made_up(readings, repeats, fixes.cell[rows], fixes.accuracy[rows], settings.causal)
    if dropped.any():  # most logs drop nothing, and are spared a copy
        readings = readings.take(~dropped)
        rows = rows[~dropped]
    stated = fixes.accuracy[rows], fixes.hdop[rows]
    errors = quality(readings, *stated, repeats.is_new[~dropped], settings).rounded(fixes.rounding[rows])
    leaps = find_leaps(in_epochs(readings), errors.noise)
    away, unseen = displacements(readings, leaps, settings.causal), unseen[~dropped]
    outlier = np.zeros(len(t), bool)
    if not settings.causal and (is_far := _are_far_for_long(away)).any():
        outlier[rows[is_far]] = True
        readings, errors = readings.take(~is_far), errors.take(~is_far)
        rows, unseen, away = (each[..., ~is_far] for each in (rows, unseen, away))
    latest = held(rows, len(t))
    if settings.causal:
        found = live.follow(readings, errors, leaps, t, latest, settings)
    else:
        found = hindsight.smooth(readings, errors, t, track, rows, settings)
    unmodelled = unseen**2 / readings.axes
    if settings.drift is None:
        unmodelled += lasting_variance(readings, errors, found, settings.causal)
        (off,) = np.nonzero(away.any(axis=0))  # which matters only as far as the estimate went along
        unmodelled[off] += squared(found.position[:, rows[off]] - readings.y[:, off] + away[:, off]) / readings.axes / 2
    shocks = found.shocks
    outlier[rows] = found.outlier
    agility = np.sqrt(np.mean(shocks.agility**2))
    receiver = Receiver(
        float(np.median(np.minimum(shocks.noise, errors.scatter))), float(np.median(shocks.drift)), float(agility)
    )
    variance = found.variance
    if settings.diffusion is None:
        variance = np.maximum(variance, gap_variance(t, readings, rows, errors.interval, found, settings.causal))
    std = np.sqrt(variance + unmodelled[latest])
    return Track(
        found.position, found.velocity, std, outlier, receiver, int(np.sum(shocks.jump > 0)), int(dropped.sum())
    )


def _are_far_for_long(away: np.ndarray) -> np.ndarray:
    """Further than a reflection at either end explains, and for longer than the smoother's own spikes."""
    is_far = squared(away) > (2 * REFLECTION) ** 2
    first, last = bounds(np.cumsum(starts(is_far)))
    return np.asarray(is_far & (last - first >= FEWEST_FIXES))
