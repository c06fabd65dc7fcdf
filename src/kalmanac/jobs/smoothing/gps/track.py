"""A track from its fixes: drop what is no reading, size up the receiver, and estimate, with hindsight or without."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..batch import Settings
from ..robust import WeightedReadings, held
from . import hindsight, live
from .doubt import lasting_variance
from .gaps import gap_variance
from .model import squared
from .receiver import quality
from .screening import screen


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
    kept, is_new, unseen, away, is_false = screen(
        readings, fixes.accuracy[rows], fixes.rounding[rows], fixes.cell[rows], settings.causal
    )
    outlier = np.zeros(len(t), bool)
    outlier[rows] = is_false
    repeated = len(rows) - len(kept) - int(is_false.sum())
    if len(kept) < len(rows):  # most logs drop nothing, and are spared a copy
        readings, rows = readings.take(kept), rows[kept]
    errors = quality(readings, fixes.accuracy[rows], fixes.hdop[rows], is_new, settings).rounded(fixes.rounding[rows])
    latest = held(rows, len(t))
    if settings.causal:
        found = live.follow(readings, errors, t, latest, settings)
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
    return Track(found.position, found.velocity, std, outlier, receiver, int(np.sum(shocks.jump > 0)), repeated)
