"""How far a track may stray in a gap, judged by how well a gap of that length would have been filled elsewhere.

The model's velocity changes at random from second to second, but a real turn lasts, and carries a track much further.
"""

import numpy as np

from ..batch import bounds, ends, starts, within
from ..robust import WeightedReadings, held
from .model import CORNER_SECONDS, TrackEstimate, squared

_SHORTEST = 4.0  # s
_RADIUS = {1: 1.96, 2: 2.448}  # in deviations, that holds 95% on so many axes
_TWICE_AS_LONG = 4.0  # the diffusion that covers a random walk of the position, over that in a gap of twice the length
_REMEMBERED = 500  # trials


def gap_variance(
    t: np.ndarray,
    readings: WeightedReadings,
    rows: np.ndarray,
    interval: np.ndarray,
    found: TrackEstimate,
    causal: bool,
) -> np.ndarray:
    """Along an axis, at the times `t`, of which `rows` are the fixes'. They usually come at this `interval`."""
    latest = held(rows, len(t))
    wait = np.where(ends(readings.track) | causal, np.inf, np.diff(readings.t, append=np.inf))
    age = (t - readings.t[latest]) * (wait > CORNER_SECONDS)[latest]
    variance = np.zeros(len(t))
    if not len(unseen := np.flatnonzero(age)):
        return variance
    latest, age, wait = latest[unseen], age[unseen], wait[latest[unseen]]
    course, velocity = readings._replace(y=found.position[:, rows]), found.velocity[:, rows]
    if not causal:  # a smoothed velocity knows the next fix, which a gap would hide. That on the way here does not
        waits = np.diff(course.t, prepend=course.t[0]) * ~starts(course.track)
        velocity = np.where(waits > 0, np.diff(course.y, prepend=0.0) / np.maximum(waits, 1e-9), velocity)
    is_closed, usual = np.isfinite(wait), interval[latest]
    length, diffusion = np.where(is_closed, wait, age), np.zeros(len(unseen))
    for closed in (True, False):
        # Where a track is too short to try a length, the longest that it allows stands in.
        lag, is_long = _SHORTEST, is_closed == closed
        while is_long.any():
            shown = _diffusion(course, velocity, lag, closed, causal)[latest]
            diffusion = np.where(is_long & ~np.isnan(shown), shown, diffusion)
            is_long &= (length > lag * 2**0.5) | (is_closed & (lag <= usual))
            lag *= 2
    # No trial is as short as the wait between sparse fixes, in which a track may turn as often as it likes.
    diffusion[is_closed & (length < 1.5 * usual)] *= _TWICE_AS_LONG
    variance[unseen] = diffusion * _spread(age, wait)
    return variance


def _spread(age: np.ndarray, wait: np.ndarray) -> np.ndarray:
    """The variance that a unit of diffusion gives, so far into a gap of this length."""
    return np.asarray((age * (1 - age / wait)) ** 3 / 3)


def _diffusion(course: WeightedReadings, velocity: np.ndarray, lag: float, is_closed: bool, causal: bool) -> np.ndarray:
    """At each fix, that which would cover the misses in gaps of `lag` seconds: midway if closed, or else at the end."""
    t, position, _, track = course
    last = np.flatnonzero(starts(track) | starts(t * 8 // lag))
    first = np.searchsorted(t, t[last] - lag, side="right") - 1
    span = np.where((first >= 0) & (track[first] == track[last]), t[last] - t[first], np.nan)
    tried = np.searchsorted(t, t[last] - span / 2).clip(max=last) if is_closed else last
    age, wait = t[tried] - t[first], span if is_closed else span * np.inf
    share = age / wait
    onward = velocity[:, np.minimum(last + is_closed, bounds(track)[1][last])]
    guess = position[:, first] + age * (1 - share) * ((1 - share) * velocity[:, first] - share * onward)
    guess += share**2 * (3 - 2 * share) * (position[:, last] - position[:, first])
    misses = squared(position[:, tried] - guess) / np.where(share < 0.75, _spread(age, wait), np.nan)
    if causal:
        far = within(track[last], misses, lambda x: x.rolling_quantile(0.95, window_size=_REMEMBERED, min_samples=1))
    else:
        far = within(track[last], misses, lambda x: x.quantile(0.95))
    return np.asarray(far[held(last, len(t))] / _RADIUS[course.axes] ** 2)
