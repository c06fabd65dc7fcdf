"""How good each fix is, as far as can be told before any model is run."""

from typing import NamedTuple

import numpy as np

from ....tables.fixes import LEAST_ERROR, RECEIVER_ERROR, VERTICAL, stated_error
from ..batch import Settings, bounds, known_sum, starts, within
from ..causal import recent_median
from ..robust import OUTLIER, WeightedReadings
from .model import CORNER_SECONDS, FEWEST_FIXES, NEARBY_FIXES
from .roughness import nearby_median, roughness, roughness_across, white_share, zigzag

_SLOW_SHARE = 0.8  # of a receiver's error, which comes from the air and the orbits and is too slow to show in a log
_MOST_DRIFT = 4.0  # times the roughness of sparse fixes, between which a drift changes by much of its size
_AT_ONCE = 0.1  # of a second, or of the wait between fixes if that is less
_COARSE = 50.0  # m. A fix that states more comes from a mast or a network, not from satellites
WORSE = 2.0  # times the best stated error nearby, beyond which a fix is of another kind


class Quality(NamedTuple):
    """Each fix's errors along an axis, in metres."""

    scatter: np.ndarray  # from one fix to the next
    lately: np.ndarray  # the roughness of the nearest few fixes, which may be motion. NaN if there are too few
    zigzag: np.ndarray  # m², the least that the scatter's variance can be
    white: np.ndarray  # the noise that sparse fixes show, whatever the motion
    leaps: np.ndarray  # by which the average fix nearby lies far beyond the scatter
    coarseness: np.ndarray  # what it states beyond the better fixes round it, with which it shares nothing
    bias: np.ndarray
    most: np.ndarray  # that the scatter or the drift can be, given what it states
    unit: np.ndarray  # its likely size, or NaN for a fix that says nothing of the others
    is_unstated: np.ndarray  # neither the receiver nor the user gives a figure. An HDOP says only which is worse
    interval: np.ndarray  # the usual seconds between fixes
    is_sparse: np.ndarray  # so that a corner, or a halt, may lie between two
    plain: float  # of a receiver that shows and states nothing

    @property
    def noise(self) -> np.ndarray:
        return np.asarray(np.hypot(self.scatter, self.coarseness))

    @property
    def trust(self) -> np.ndarray:
        return trust(self.interval)

    @property
    def whiteness(self) -> np.ndarray:
        """From 0 to 1: the share of the scatter's variance that sparse fixes show to be noise."""
        return np.minimum(self.white / self.scatter, 1.0) ** 2

    @property
    def sure_scatter(self) -> np.ndarray:
        """As much of it as is surely error. Between sparse fixes the rest may be motion."""
        return self.scatter * np.where(self.is_sparse, np.maximum(self.trust**2, self.whiteness**0.5), 1.0)

    def rounded(self, rounding: np.ndarray) -> "Quality":
        """With this deviation of rounding, which is noise on the move, and a bias while a track keeps to one cell."""
        return self._replace(
            scatter=np.maximum(self.scatter, rounding), bias=np.hypot(self.bias, _SLOW_SHARE * rounding)
        )


def trust(interval: np.ndarray) -> np.ndarray:
    """From 0 to 1: how well fixes tell their errors from the motion, whose bends grow as the interval squared."""
    return 1 / (1 + (interval / CORNER_SECONDS) ** 4)


def in_epochs(readings: WeightedReadings) -> WeightedReadings:
    """With one time for fixes that come all but at once, as from several providers: they show no pace or speed."""
    t, _, _, track = readings
    waits = np.where(starts(track), np.nan, np.diff(t, prepend=0.0))
    if not ((waits > 0) & (waits < _AT_ONCE)).any():
        return readings
    longer = within(track, waits, lambda x: x.rolling_quantile(1 - _AT_ONCE, "higher", NEARBY_FIXES, min_samples=1))
    joins = waits < _AT_ONCE * np.minimum(longer, 1.0)
    return readings._replace(t=t[~joins][np.cumsum(~joins) - 1])


def usual_intervals(readings: WeightedReadings) -> np.ndarray:
    """The usual seconds between fixes, up to each row."""
    waits = np.diff(in_epochs(readings).t, prepend=np.inf)
    waits = np.where(starts(readings.track) | (waits <= 0), np.nan, waits)
    return np.nan_to_num(recent_median(waits, readings.track, FEWEST_FIXES), nan=1.0)


class _Claims(NamedTuple):
    """What the receiver states, in metres along an axis. Each is (T,)."""

    usual: np.ndarray  # of the satellites' fixes nearby
    factor: np.ndarray  # this fix's, over that
    coarseness: np.ndarray
    lasting: np.ndarray  # of an estimate from the nearest few
    is_silent: np.ndarray  # it states nothing, though others do
    is_unstated: np.ndarray  # none does


def quality(
    readings: WeightedReadings, accuracy: np.ndarray, hdop: np.ndarray, is_new: np.ndarray, settings: Settings
) -> Quality:
    """From what each fix states, or NaN, and from how far it lies off a parabola through its neighbours."""
    track = readings.track
    is_centred = not settings.causal
    plain = RECEIVER_ERROR * (VERTICAL if readings.axes == 1 else 1.0)
    intervals = usual_intervals(readings)
    if is_centred:
        intervals = np.where(starts(track), np.roll(intervals, -1), intervals)
    is_sparse = (intervals > CORNER_SECONDS / 2) & (readings.axes == 2)
    claims = _claims(readings, stated_error(accuracy, hdop), is_new, intervals, plain, is_centred)
    usual, factor = claims.usual, claims.factor
    # A receiver that states centimetres is scattered by less than the motion bends its track.
    most = np.where(usual < plain / 4, usual, np.where(claims.is_unstated, np.inf, _COARSE))
    # A pinned position would pass for a perfect receiver, and a coarse fix for a poor one.
    is_telling = is_new & (claims.coarseness < _COARSE) & ~claims.is_silent

    if settings.noise is None:
        seen, lately, leaps = _shown(readings, is_telling, factor, is_sparse, plain, is_centred)
        seen = np.maximum(np.where(np.isnan(seen), usual, seen), LEAST_ERROR)
        count = (bounds(track)[1] if is_centred else np.arange(len(track))) - bounds(track)[0]
        share = np.where(seen > usual, trust(intervals), 1.0) * count / (count + FEWEST_FIXES)
        scatter = np.minimum(usual * (seen / usual) ** share, most)
        most = np.where(is_sparse, np.minimum(most, _MOST_DRIFT * seen), most)
        is_noisy = is_sparse & (seen < _COARSE)  # or else it roams about a home
        white = is_noisy * seen * (white_share(readings, is_telling, is_centred) if is_noisy.any() else 0.0)
    else:
        scatter = np.full(len(track), settings.noise)
        lately = leaps = white = np.zeros(len(track))
    unit = np.where(is_telling & (claims.coarseness < scatter), factor * np.maximum(scatter, usual), np.nan)
    return Quality(
        scatter=scatter * factor,
        lately=lately * factor,
        zigzag=zigzag(readings, unit, is_centred),
        white=white * factor,
        leaps=leaps,
        coarseness=claims.coarseness,
        # A receiver that filters its fixes has hidden its noise in the slow error, not removed it.
        bias=np.sqrt(np.maximum(claims.lasting**2 - scatter**2, (_SLOW_SHARE * claims.lasting) ** 2)),
        most=most,
        unit=unit,
        is_unstated=(known_sum(accuracy > 0, track, settings.causal) == 0) & (settings.noise is None),
        interval=intervals,
        is_sparse=is_sparse,
        plain=plain,
    )


def _claims(
    readings: WeightedReadings,
    stated: np.ndarray,
    is_new: np.ndarray,
    intervals: np.ndarray,
    plain: float,
    is_centred: bool,
) -> _Claims:
    track = readings.track
    is_blank = np.isnan(stated)
    if is_blank.all():
        usual = np.full(len(track), plain)
        return _Claims(usual, np.ones(len(track)), np.zeros(len(track)), usual, ~is_blank, is_blank)
    is_silent = is_blank & (known_sum(~is_blank, track, not is_centred) > 0)
    # Among fixes that state their error, those that do not may come from masts, and then they hop about.
    hops = nearby_median(np.where(is_silent, roughness(readings, 2, is_new), np.nan), track, is_centred, FEWEST_FIXES)
    stated = np.where(is_silent & (hops > _COARSE), hops, stated)
    # A receiver whose fixes zigzag by more than it admits to is believed no further than a plain one.
    shown = np.sqrt(zigzag(readings, stated, is_centred) * trust(intervals) / (1 - _SLOW_SHARE**2))
    stated = np.maximum(stated, np.minimum(shown, plain))
    usual = np.nan_to_num(nearby_median(stated, track, is_centred, 2 * NEARBY_FIXES), nan=plain)
    stated = np.where(np.isnan(stated), usual, stated)
    best = within(track, stated, lambda x: x.rolling_min(NEARBY_FIXES, min_samples=1, center=is_centred))
    satellites = np.minimum(WORSE * best, _COARSE)
    coarseness = np.sqrt(np.maximum(stated**2 - satellites**2, 0.0))
    usual = np.minimum(usual, satellites)
    # An estimate draws on several fixes, and most on the best of them.
    sure = within(track, stated**-2, lambda x: x.rolling_mean(FEWEST_FIXES, min_samples=1, center=is_centred))
    factor = np.minimum(stated, satellites) / usual
    return _Claims(usual, factor, coarseness, sure**-0.5, is_silent, is_blank & ~is_silent)


def _shown(
    readings: WeightedReadings,
    is_telling: np.ndarray,
    factor: np.ndarray,
    is_sparse: np.ndarray,
    plain: float,
    is_centred: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The roughness over many fixes and over the nearest few, and the average leap beyond it."""
    track = readings.track
    rough = roughness(readings, 3, is_telling) / factor
    seen, lately = (nearby_median(rough, track, is_centred, rows) for rows in (2 * NEARBY_FIXES, NEARBY_FIXES // 2))
    leaps = np.clip(rough - OUTLIER / 2 * seen, 0.0, OUTLIER * np.maximum(seen, plain))
    leaps = within(track, leaps, lambda x: x.rolling_mean(NEARBY_FIXES, min_samples=1, center=is_centred))
    if not is_centred:
        seen = np.fmax(seen, lately)  # looking back, be quick to rise
        # Any of the first three may be a spike, by as much as it lies from where those before it lead.
        rows = np.flatnonzero(np.arange(len(track)) - bounds(track)[0] < 3)
        step, bend = (roughness(in_epochs(readings.take(rows)), order, is_telling[rows]) for order in (1, 2))
        lately = lately.copy()
        lately[rows] = np.where(np.isnan(bend), step, bend)
    if is_sparse.any():
        across = nearby_median(roughness_across(readings, 3, is_telling) / factor, track, is_centred, 2 * NEARBY_FIXES)
        seen = np.where(is_sparse, np.minimum(seen, across), seen)
    return seen, lately, np.nan_to_num(leaps)
