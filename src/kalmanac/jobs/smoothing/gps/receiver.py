"""What can be told of a receiver before any model is run: which rows are fixes, and how good each one is."""

import math
from typing import NamedTuple

import numpy as np

from ....tables.fixes import LEAST_ERROR, RECEIVER_ERROR, VERTICAL
from ...repeats import HELD, WALKING, Repeats
from ..batch import Settings, bounds, so_far, starts, total, within
from ..causal import MEDIAN_SIZE, recent_median
from ..robust import OUTLIER, WeightedReadings
from .model import FEWEST_FIXES, HARD

NEARBY_FIXES = 31  # over which the surroundings stay the same
_SLOW_SHARE = 0.8  # of a receiver's error, which comes from the air and the orbits and is too slow to show in a log
_CORNER_SECONDS = 10.0  # between fixes, at which a corner looks like noise
_CITY = 1.2  # metres of lasting error for each metre by which reflections scatter the fixes
_WILD = 10.0  # and for each metre by which they make the average fix leap
REFLECTION = 100.0  # m, the most by which one moves a fix
_AT_ONCE = 0.1  # of a second, or of the wait between fixes if that is less
_UNDERPASS = 60.0  # s, for which a slow receiver that repeats itself may still be travelling
_COARSE = 50.0  # m. A fix that states more comes from a mast or a network, not from satellites
_WORSE = 2.0  # times the best stated error nearby, beyond which a fix is of another kind


class Quality(NamedTuple):
    """Each fix's errors along an axis, in metres."""

    scatter: np.ndarray  # from one fix to the next
    coarseness: np.ndarray  # what it states beyond the better fixes round it, with which it shares nothing
    bias: np.ndarray
    most: np.ndarray  # that the scatter or the drift can be, given what it states
    interval: np.ndarray  # the usual seconds between fixes
    turning: np.ndarray  # m/s², the acceleration that plainly shows nearby

    @property
    def trust(self) -> np.ndarray:
        return _trust(self.interval)


def _trust(interval: np.ndarray) -> np.ndarray:
    """From 0 to 1: how well fixes tell their errors from the motion, whose bends grow as the interval squared."""
    return 1 / (1 + (interval / _CORNER_SECONDS) ** 4)


def in_epochs(readings: WeightedReadings) -> WeightedReadings:
    """With one time for fixes that come all but at once, as from several providers: they show no pace or speed."""
    t, _, _, track = readings
    waits = np.where(starts(track), np.nan, np.diff(t, prepend=0.0))
    if not ((waits > 0) & (waits < _AT_ONCE)).any():
        return readings
    longer = within(track, waits, lambda x: x.rolling_quantile(1 - _AT_ONCE, "higher", NEARBY_FIXES, min_samples=1))
    joins = waits < _AT_ONCE * np.minimum(longer, 1.0)
    return readings._replace(t=t[~joins][np.cumsum(~joins) - 1])


def _intervals(readings: WeightedReadings) -> np.ndarray:
    """The usual seconds between fixes, up to each row."""
    waits = np.diff(in_epochs(readings).t, prepend=np.inf)
    waits = np.where(starts(readings.track) | (waits <= 0), np.nan, waits)
    return np.nan_to_num(recent_median(waits, readings.track, FEWEST_FIXES), nan=1.0)


def no_readings(readings: WeightedReadings, repeats: Repeats, is_causal: bool) -> tuple[np.ndarray, np.ndarray]:
    """The repeats that a logger held or a receiver froze, and for the others how far it may have gone unseen (m)."""
    t, y, _, track = readings
    is_new = repeats.is_new
    if is_new.all():
        return ~is_new, np.zeros(len(t))
    new = np.flatnonzero(is_new)
    latest = np.cumsum(is_new) - 1
    is_known = (so_far if is_causal else total)(is_new, track) >= FEWEST_FIXES
    interval = np.where(is_known, _intervals(readings.take(new))[latest], 0.0)
    is_held = repeats.age < np.where(is_known, HELD * interval, 1.0)
    # Looking back, a receiver has frozen if it came too fast to stop, and it may have if it came at any pace.
    is_frozen = is_known & (repeats.arrival > HARD * np.maximum(interval, 1.0))
    is_doubtful = is_known & (repeats.arrival > WALKING * np.maximum(interval, 1.0) ** 2)
    unseen = is_doubtful * repeats.arrival * np.minimum(repeats.age, _UNDERPASS)
    if not is_causal:
        # Looking ahead, it froze if it resumes with a leap, and at the earliest when a walk would have had to begin.
        after = np.append(new[1:], len(t))[latest]
        resumes = after <= bounds(track)[1]
        after = np.minimum(after, len(t) - 1)
        leap = np.linalg.norm(y[:, after] - y, axis=0)
        is_leap = leap > HARD * (t[after] - t[after - 1]) ** 2 / 2 + _WORSE * RECEIVER_ERROR
        is_frozen = np.where(resumes, is_leap & (WALKING * (t[after] - t) < leap), is_frozen)
        is_held &= is_known
        unseen = np.zeros(len(t))
    return ~is_new & (is_held | is_frozen), unseen


def quality(readings: WeightedReadings, stated: np.ndarray, is_new: np.ndarray, settings: Settings) -> Quality:
    """From the error that each fix `stated`, or NaN, and from how far it lies off the line between its neighbours."""
    track = readings.track
    is_centred = not settings.causal
    plain = RECEIVER_ERROR * (VERTICAL if readings.axes == 1 else 1.0)

    def median(values: np.ndarray, rows: int) -> np.ndarray:
        return within(track, values, lambda x: x.rolling_median(rows, min_samples=1, center=is_centred).forward_fill())

    factor = np.ones(len(track))
    coarseness = np.zeros(len(track))
    usual = lasting = np.full(len(track), plain)
    is_unknown = np.isnan(stated)
    is_silent = np.isnan(stated) & ((total if is_centred else so_far)(~np.isnan(stated), track) > 0)
    if not np.isnan(stated).all():
        # Among fixes that state their error, those that do not may come from masts, and then they hop about.
        hops = median(np.where(is_silent, roughness(readings, 2, is_new), np.nan), FEWEST_FIXES)
        stated = np.where(is_silent & (hops > _COARSE), hops, stated)
        usual = np.nan_to_num(median(stated, 2 * NEARBY_FIXES), nan=plain)
        is_unknown &= ~is_silent
        stated = np.where(np.isnan(stated), usual, stated)
        best = within(track, stated, lambda x: x.rolling_min(NEARBY_FIXES, min_samples=1, center=is_centred))
        satellites = np.minimum(_WORSE * best, _COARSE)
        coarseness = np.sqrt(np.maximum(stated**2 - satellites**2, 0.0))
        usual = np.minimum(usual, satellites)
        factor = np.minimum(stated, satellites) / usual
        # An estimate draws on several fixes, and most on the best of them.
        sure = within(track, stated**-2, lambda x: x.rolling_mean(FEWEST_FIXES, min_samples=1, center=is_centred))
        lasting = sure**-0.5

    intervals = _intervals(readings)
    if is_centred:
        intervals = np.where(starts(track), np.roll(intervals, -1), intervals)
    # A receiver that states centimetres is scattered by less than the motion bends its track.
    most = np.where(usual < plain / 4, usual, np.where(is_unknown, np.inf, _COARSE))
    if settings.noise is not None:
        return Quality(settings.noise * factor, coarseness, _SLOW_SHARE * lasting, most, intervals, 0 * factor)
    # A pinned position would pass for a perfect receiver, and a coarse fix for a poor one.
    is_telling = is_new & (coarseness < _COARSE) & ~is_silent
    rough, curved = (roughness(readings, order, is_telling) / factor for order in (3, 2))
    seen, bent = (median(off, 2 * NEARBY_FIXES) for off in (rough, curved))
    leaps = np.clip(rough - OUTLIER / 2 * seen, 0.0, OUTLIER * np.maximum(seen, plain))
    if not is_centred:  # looking back, be quick to rise
        seen = np.fmax(seen, median(rough, NEARBY_FIXES // 2))
        bent = np.fmax(bent, median(curved, NEARBY_FIXES // 2))
    # Where fixes lie much further off a line than off a parabola, the difference is acceleration.
    turning = np.nan_to_num(np.sqrt(np.maximum(6 * (bent**2 - (_WORSE * seen) ** 2), 0.0)) / intervals**2)
    seen = np.maximum(np.where(np.isnan(seen), usual, seen), LEAST_ERROR)
    count = (bounds(track)[1] if is_centred else np.arange(len(track))) - bounds(track)[0]
    share = np.where(seen > usual, _trust(intervals), 1.0) * count / (count + FEWEST_FIXES)
    scatter = np.minimum(usual * (seen / usual) ** share, most)
    # A receiver that filters its fixes has hidden its noise in the slow error, not removed it.
    slow = np.sqrt(np.maximum(lasting**2 - scatter**2, (_SLOW_SHARE * lasting) ** 2))
    # Reflections scatter fixes more than an open sky does, or make them leap, and some last as long as the street.
    leaps = within(track, leaps, lambda x: x.rolling_mean(NEARBY_FIXES, min_samples=1, center=is_centred))
    wildness = np.minimum(_WILD * _trust(intervals) * np.nan_to_num(leaps), most)
    bias = np.maximum(np.hypot(slow, _CITY * np.maximum(scatter - plain, 0.0)), wildness)
    return Quality(scatter * factor, coarseness, bias, most, intervals, turning)


def roughness(readings: WeightedReadings, order: int, is_telling: np.ndarray | bool = True) -> np.ndarray:
    """What a polynomial of lower order leaves of each fix and those before it. Its median is the white noise."""
    difference, lever = divided_difference(readings, order, is_telling)
    return np.where(lever != 0, np.linalg.norm(difference, axis=0), np.nan) / MEDIAN_SIZE[readings.axes]


def divided_difference(
    readings: WeightedReadings, order: int, is_telling: np.ndarray | bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """That of each fix and those before it, scaled to white noise, and the weight of the earliest fix in it.

    Both are zero where there are too few fixes at different times, or one of them is not telling.
    """
    t, y, _, track = readings
    difference, lever = np.zeros(y.shape), np.zeros(len(t))
    if len(t) <= order:
        return difference, lever
    parts = [slice(k, len(t) - order + k) for k in range(order + 1)]
    is_whole = track[parts[0]] == track[parts[-1]]
    gain = np.zeros(len(is_whole))
    for part in reversed(parts):
        span = math.prod(t[part] - t[other] for other in parts if other != part)
        is_whole &= np.broadcast_to(is_telling, t.shape)[part] & (span != 0)
        weight = 1 / np.where(span != 0, span, 1.0)
        difference[:, order:] += weight * (y[:, part] - y[:, parts[0]])
        gain += weight**2
    scale = is_whole / np.sqrt(gain)
    difference[:, order:] *= scale
    lever[order:] = weight * scale
    return difference, lever
