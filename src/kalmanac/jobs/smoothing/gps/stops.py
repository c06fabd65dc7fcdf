"""Where a track stands still. The smoothed velocity proposes stretches, and the likelihood of the fixes decides."""

import numpy as np

from ...repeats import WALKING
from ..batch import ends, one_clock, starts, total
from ..robust import WeightedReadings, rows_to_fit
from .model import AT_REST, FEWEST_FIXES, Shocks, log_likelihoods

_DRIFT_FACTORS = np.array([0.25, 0.5, 1.0, 2.0])
_DRIFT_DOUBT = 0.5  # the deviation of that factor's logarithm, before the fixes are seen
_SHORTEST_STOP = 5.0  # s


def find_stops(
    readings: WeightedReadings, shocks: Shocks, speed: np.ndarray, variance: np.ndarray, has_moved: np.ndarray
) -> np.ndarray:
    """The input `parked`, from the smoother's `speed` and the `variance` of its velocity. No stop `has_moved`."""
    track = readings.track
    squared = speed**2
    variance = np.maximum(variance, 1e-12)
    # A stretch is proposed where the fixes make a velocity of zero likelier than it was before.
    travel = np.maximum(total(squared, track) / total(np.ones(len(track)), track), WALKING**2)
    slow = squared / variance < readings.axes * np.log(travel / variance)
    steps = slow & np.roll(slow, -1) & ~ends(track) & ~has_moved & (shocks.jump == 0)
    first, last = np.flatnonzero(np.diff(steps, prepend=False)).reshape(-1, 2).T
    # Braking and pulling away are left out: it begins and ends where the speed is no more than its own error.
    calm = np.concatenate([[-1], np.flatnonzero(squared < readings.axes * variance), [len(track)]])
    first, last = calm[np.searchsorted(calm, first)], calm[np.searchsorted(calm, last, side="right") - 1]
    first, last = (row[last - first >= FEWEST_FIXES - 1] for row in (first, last))
    first, last = (row[readings.t[last] - readings.t[first] >= _SHORTEST_STOP] for row in (first, last))
    begun, ended = (np.cumsum(np.bincount(row, minlength=len(track))) for row in (first, last))
    proposed = 1.0 * (begun > ended)
    if not proposed.any():
        return proposed
    # Reflections that average out on the move become drift at rest, so a stop may have more.
    moving = log_likelihoods(readings, shocks)
    gain = np.full(len(track), -np.inf)
    for factor in (1.0, AT_REST):
        resting = log_likelihoods(readings, shocks._replace(parked=proposed, drift=shocks.drift * factor**proposed))
        # Up to the next stretch, any difference is this one's doing.
        gain = np.maximum(gain, total(resting - moving, begun) - (np.log(factor) / _DRIFT_DOUBT) ** 2 / 2)
    return proposed * (gain > 0)


def drift_shown(readings: WeightedReadings, shocks: Shocks) -> float:
    """The factor on the drift that a sample of the fixes favours, now that the stops tell drift from motion."""
    rows = rows_to_fit(readings.weight > 0)
    factor = np.repeat(_DRIFT_FACTORS, len(rows))
    rows = np.tile(rows, len(_DRIFT_FACTORS))  # one run tries them all, end to end
    bursts = np.cumsum(starts(readings.track[rows]) | starts(factor) | (np.diff(rows, prepend=0) > FEWEST_FIXES))
    sample = readings.take(rows)._replace(t=one_clock(readings.t[rows], bursts), track=bursts)
    shocks = Shocks(*(x[rows] for x in shocks))
    belief = log_likelihoods(sample, shocks._replace(drift=factor * shocks.drift))
    belief = belief.reshape(len(_DRIFT_FACTORS), -1).sum(axis=1)
    belief -= (np.log(_DRIFT_FACTORS) / _DRIFT_DOUBT) ** 2 / 2
    return float(np.exp(np.average(np.log(_DRIFT_FACTORS), weights=np.exp(belief - belief.max()))))
