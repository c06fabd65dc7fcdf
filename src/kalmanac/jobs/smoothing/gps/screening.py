"""Which rows are fixes at all, and not a logger's repeats, a program's fill, a last known place or a spoofer's."""

from typing import NamedTuple

import numpy as np
import polars as pl

from ....model.earth import RADIUS
from ....tables.fixes import RECEIVER_ERROR
from ...repeats import HELD, WALKING, Repeats, find_repeats
from ...shifts import behind
from ..batch import bounds, known_sum, starts
from ..filled import are_filled_in
from ..robust import OUTLIER, WeightedReadings
from .excursions import FAR, find_excursions
from .leaps import find_leaps
from .model import FEWEST_FIXES, HARD, REFLECTION, squared
from .receiver import WORSE, in_epochs, usual_intervals

_UNDERPASS = 60.0  # s, for which a slow receiver that repeats itself may still be travelling
_DUE = 0.95  # of the usual interval
_NEXT_CELL = 9.0  # deviations of rounding, which is two and a half cells
_FAST = 100.0  # m/s


class Screening(NamedTuple):
    """`kept` are the rows that are fixes, and the next three are of those."""

    kept: np.ndarray
    is_new: np.ndarray
    unseen: np.ndarray  # m, for which a receiver that repeats itself may have gone on
    away: np.ndarray  # (axes, kept) m, by which a jump may have carried it off
    is_false: np.ndarray  # (T,) which rows gave another place, where the others that are left out gave none


def screen(
    readings: WeightedReadings, accuracy: np.ndarray, rounding: np.ndarray, cell: np.ndarray, is_causal: bool
) -> Screening:
    """The arrays are (T,), in metres: see `TrackFixes`."""
    repeats = find_repeats(readings.t, readings.y, starts(readings.track))
    is_empty, unseen = _repeated(readings, repeats, rounding, is_causal)
    is_empty |= _made_up(readings, repeats, cell, accuracy, is_causal)
    noise = np.fmax(accuracy, np.maximum(rounding, RECEIVER_ERROR))
    is_false = _are_cached(readings, repeats, noise, is_causal)
    kept = np.flatnonzero(~(is_empty | is_false))
    # Fixes that are known to be coarse jump about by right. So may those that state nothing, where others do.
    is_stated = accuracy > 0
    is_fine = np.where(is_stated, accuracy < REFLECTION, known_sum(is_stated, readings.track, is_causal) == 0)[kept]
    away, returns = np.zeros((len(readings.y), len(kept))), np.zeros(len(kept), bool)
    if is_fine.any():
        fine = in_epochs(readings.take(kept[is_fine]))
        away[:, is_fine], returns[is_fine] = find_excursions(fine, find_leaps(fine, noise[kept[is_fine]]), is_causal)
    if not is_causal:
        is_false[kept] = is_far = returns & (squared(away) > FAR**2)
        kept, away = kept[~is_far], away[:, ~is_far]
    return Screening(kept, repeats.is_new[kept], unseen[kept], away, is_false)


def _repeated(
    readings: WeightedReadings, repeats: Repeats, rounding: np.ndarray, is_causal: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The repeats that a logger held or a receiver froze, and for the others how far it may have gone unseen (m)."""
    t, y, _, track = readings
    is_new = repeats.is_new
    if is_new.all():
        return ~is_new, np.zeros(len(t))
    new = np.flatnonzero(is_new)
    latest = np.cumsum(is_new) - 1
    is_known = known_sum(is_new, track, is_causal) >= FEWEST_FIXES
    interval = np.where(is_known, usual_intervals(readings.take(new))[latest], 0.0)
    is_held = repeats.age < np.where(is_known, _DUE * interval, 1.0)
    is_due = ~is_new & ~is_held & (repeats.age < HELD * interval)  # a fix that was missed, or the start of a stop
    # Looking back, a receiver has frozen if it came too fast to stop, and it may have if it came at any pace.
    wait = np.maximum(interval, 1.0)
    is_frozen = is_known & (repeats.arrival > HARD * wait + RECEIVER_ERROR / wait)
    is_doubtful = is_known & (repeats.arrival > WALKING * wait**2)
    unseen = np.maximum(is_doubtful, is_due / 2) * repeats.arrival * np.minimum(repeats.age, _UNDERPASS)
    # A track that comes from the next cell, and goes on to another, repeats itself only because it is rounded.
    step = np.linalg.norm(np.diff(y[:, new], prepend=y[:, :1]), axis=0) * ~starts(track)[new]
    is_rounded = step[latest] < _NEXT_CELL * rounding
    if not is_causal:
        # Looking ahead, it froze if it resumes with a leap, and at the earliest when a walk would have had to begin.
        after = np.append(new[1:], len(t))[latest]
        resumes = after <= bounds(track)[1]
        after = np.minimum(after, len(t) - 1)
        leap = np.linalg.norm(y[:, after] - y, axis=0)
        is_leap = leap > HARD * (t[after] - t[after - 1]) ** 2 / 2 + WORSE * RECEIVER_ERROR
        is_frozen = np.where(resumes, is_leap & (WALKING * (t[after] - t) < leap), is_frozen)
        keeps_pace = (t[after] - t < HELD * interval) & (leap > _DUE * repeats.arrival * HELD * interval)
        is_held = is_known & (is_held | is_due & keeps_pace)
        is_rounded &= leap * resumes < _NEXT_CELL * rounding
        unseen = np.zeros(len(t))
    return ~is_new & (is_held | is_frozen) & ~is_rounded, unseen


def _made_up(
    readings: WeightedReadings, repeats: Repeats, cell: np.ndarray, accuracy: np.ndarray, is_causal: bool
) -> np.ndarray:
    """The fixes with which a program, or a receiver that coasted, filled a gap. `cell` is their last decimal's size."""
    # RTK may really be that straight, and so may a crawl. A route that was drawn is straight throughout.
    is_telling = ~(accuracy < RECEIVER_ERROR / 4) & (repeats.arrival > WALKING)
    is_filled = are_filled_in(readings, cell * is_telling, is_causal, may_be_most=False, radius=RADIUS)
    return np.asarray(is_filled | behind(is_filled) & (not is_causal))  # coasting ends in no true fix


def _are_cached(readings: WeightedReadings, repeats: Repeats, noise: np.ndarray, is_causal: bool) -> np.ndarray:
    """Fixes at a last known place: one to whose very digits they leap again and again, from a track that moves on."""
    is_new = repeats.is_new
    t, y, _, track = readings.take(is_new)
    noise, steps = noise[is_new], np.sqrt(squared(np.diff(y, prepend=0.0)))
    is_far = (steps > FAR + OUTLIER * behind(noise) + _FAST * np.diff(t, prepend=0.0)) | starts(track)
    # A parked receiver comes back to its place too, but from a lone spike or from coarser fixes.
    is_leap = is_far & ~starts(track) & ~behind(is_far) & (noise >= behind(noise))
    if is_leap.sum() < 2:
        return np.zeros(len(is_new), bool)
    place = pl.DataFrame(np.vstack([y, track]).T).to_struct()
    visits = pl.DataFrame({"place": place, "is_leap": is_leap & behind(place.is_first_distinct().to_numpy())})
    leaps = pl.col("is_leap").cum_sum() if is_causal else pl.col("is_leap").sum()
    is_cached = visits.select((leaps > 1).over("place")).to_series().to_numpy() & ~starts(track)
    return np.asarray(is_cached[np.cumsum(is_new) - 1])
