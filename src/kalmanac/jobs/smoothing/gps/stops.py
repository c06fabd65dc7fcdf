"""Where a track stands still, and what its fixes then show of the receiver's drift.

The smoothed velocity proposes stretches. Each is a stop if its fixes are likelier with the track at rest than moving.
"""

import numpy as np

from .... import api
from ..batch import bounds, ends, one_clock, so_far, starts, total
from ..robust import WeightedReadings, rows_to_fit
from .axis import axis_model, reading_variance
from .fixes import repeated
from .nearby import in_gap
from .receiver import DRIFT_SECONDS

_SLOWEST_TRAVEL = 0.3  # m/s: the least speed to expect of a track that moves at all
_FEWEST_STEPS, _FEWEST_SECONDS, _CONTEXT_ROWS = 4, 5.0, 5
# Factors on the drift, and their odds against motion. Reflections that average out on the move become drift at rest.
_KINDS_OF_STOP = (1.0, 1.0), (2.5, 0.25)
_DRIFT_SHARES = np.array([0, 0.25, 0.5, 1])
_OPEN_SKY_DRIFT = 5.0  # metres
_LONG_STOP = 10 * DRIFT_SECONDS


def find_stops(
    readings: WeightedReadings, inputs: dict[str, np.ndarray], velocity: np.ndarray, variance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Whether the track rests from each row to the next, and a factor on each row's drift. Both are (T,).

    `velocity` (S, T) and its `variance` (T,) are the smoother's.
    """
    first, last = _proposals(readings, inputs["jump"], velocity, variance)
    earliest, latest = (bound[first] for bound in bounds(readings.track))
    parked, drift_scale = np.zeros(len(variance)), np.ones(len(variance))
    if not len(first):
        return parked, drift_scale
    rows, stretch = _spans(np.maximum(first - _CONTEXT_ROWS, earliest), np.minimum(last + _CONTEXT_ROWS, latest))
    inside = (first[stretch] <= rows) & (rows < last[stretch])
    moving = _logliks(readings, inputs, rows, stretch)
    for factor, prior_odds in _KINDS_OF_STOP:
        drift = inputs["drift"][rows] * np.where(inside | np.roll(inside, 1), factor, 1.0)
        resting = _logliks(readings, inputs, rows, stretch, parked=1.0 * inside, drift=drift)
        is_stop = total(np.nan_to_num(resting - moving), stretch) + np.log(prior_odds) > 0
        steps = rows[is_stop & inside]
        parked[steps], drift_scale[steps], drift_scale[steps + 1] = 1.0, factor, factor
        if is_stop.all():
            break
        rows, stretch, inside, moving = (values[~is_stop] for values in (rows, stretch, inside, moving))
    return parked, drift_scale


def lingering(readings: WeightedReadings, parked: np.ndarray, drift: np.ndarray) -> np.ndarray:
    """The least variance (T,) of a position at rest: reflections hold still too, so a short stop averages none away."""
    _, seconds = _stays(readings, parked)
    return (seconds > 0) * drift**2 * np.exp(-seconds / _LONG_STOP)


def drift_shown(readings: WeightedReadings, inputs: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The part of the input `drift` that the fixes leave room for, and the rows that seem free of bias too. Both (T,).

    The drift of an open sky shrinks by the odds against it; any more comes from reflections, which can be too slow to
    show. Bias never shows, but its causes also make drift, so it is ruled out only by minutes at rest with none.
    """
    drift, is_new = inputs["drift"], ~repeated(readings)  # a pinned position would pass for a perfect receiver
    sample = rows_to_fit(is_new & (readings.weight > 0))
    if not len(sample):
        return drift, np.zeros(len(drift), bool)
    breaks = starts(readings.track[sample]) | (np.diff(sample, prepend=0) > _CONTEXT_ROWS)
    trial = np.repeat(np.arange(len(_DRIFT_SHARES)), len(sample))
    rows, span = np.tile(sample, len(_DRIFT_SHARES)), np.cumsum(np.tile(breaks, len(_DRIFT_SHARES))) - 1
    logliks = np.nan_to_num(_logliks(readings, inputs, rows, span, drift=_DRIFT_SHARES[trial] * drift[rows]))
    none, *some = np.bincount(trial, logliks)
    odds = min(float(np.mean(np.exp(np.minimum(np.subtract(some[1:], none), 1.0)))), 1.0)
    stop, seconds = _stays(readings, inputs["parked"])
    is_long = seconds >= _LONG_STOP
    is_live = total(is_new, stop) > 0.9 * total(np.ones(len(stop)), stop)
    at_rest = np.bincount(trial, logliks * (is_long & is_live)[rows])
    shown = np.sqrt(drift**2 - (1 - odds) * np.minimum(drift, _OPEN_SKY_DRIFT) ** 2)
    return shown, is_long & is_live & (at_rest[0] > at_rest[1:].max())


def _stays(readings: WeightedReadings, parked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A number that the rows of a stop share, and the seconds that it lasts. Any other row is a stop of no length."""
    stop = np.cumsum((np.roll(parked, 1) == 0) | starts(readings.track))
    return stop, total(parked * np.diff(readings.t, append=0.0), stop)


def _proposals(
    readings: WeightedReadings, jump: np.ndarray, velocity: np.ndarray, variance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The first and last rows of the stretches where the fixes make a velocity of zero likelier than it was before."""
    squared, track = np.sum(velocity**2, axis=0), readings.track
    travel = np.maximum(total(squared, track) / total(np.ones(len(track)), track), _SLOWEST_TRAVEL**2)
    surprise = squared / np.maximum(variance, 1e-12)
    slow = surprise < readings.axes * np.log(travel / np.maximum(variance, 1e-12))
    steps = slow & np.roll(slow, -1) & ~ends(track) & ~in_gap(readings) & (jump == 0)
    first, last = np.flatnonzero(np.diff(steps, prepend=False)).reshape(-1, 2).T
    # Braking and pulling away are left out: a stretch begins and ends where the speed is no more than its own error.
    calm = np.concatenate([[-1], np.flatnonzero(surprise < readings.axes), [len(track)]])
    first, last = calm[np.searchsorted(calm, first)], calm[np.searchsorted(calm, last, side="right") - 1]
    is_long = last - first >= _FEWEST_STEPS
    first, last = first[is_long], last[is_long]
    is_long = readings.t[last] - readings.t[first] >= _FEWEST_SECONDS
    return first[is_long], last[is_long]


def _spans(first: np.ndarray, last: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows from each first to each last, end to end, and the number of the span that each is in."""
    span = np.repeat(np.arange(len(first)), last - first + 1)
    return first[span] + so_far(np.ones(len(span), int), span) - 1, span


def _logliks(
    readings: WeightedReadings, inputs: dict[str, np.ndarray], rows: np.ndarray, span: np.ndarray, **changed: np.ndarray
) -> np.ndarray:
    """The log-likelihood of each row, given those before it in its span. NaN if it only pins the track down."""
    part = readings.take(rows)._replace(t=one_clock(readings.t[rows], span), track=span)
    inputs = {name: values[rows] for name, values in inputs.items()} | changed
    model, used, misfit = axis_model(), part.weight > 0, np.zeros(len(rows))
    for axis, y in enumerate(part.y):
        path = part.run(api.filter, model, axis, **inputs)
        misfit += (y - path.mean[:, 0] - inputs["drift"] * path.mean[:, 2]) ** 2
    # An update leaves this share of the innovation, and it is also the noise's share of the innovation's variance.
    noise = inputs["noise"] ** 2 / np.where(used, part.weight, 1.0)
    left = 1 - reading_variance(path.cov, inputs["drift"]) / noise
    left[~used | (so_far(used, span) <= 2) | (left < 1e-6)] = np.nan
    return (part.axes * np.log(left / noise) - misfit / (left * noise)) / 2
