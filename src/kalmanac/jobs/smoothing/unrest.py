"""Where a column is noisier or livelier than elsewhere, and where it steps, from a filter run each way along it."""

from operator import methodcaller
from typing import NamedTuple

import numpy as np

from ..trend import TrendBelief
from .batch import bounds, ends, pieces, starts, within
from .regimes import FAINT, HIDDEN_SLOPE, LADDER, REGIMES, SWITCH, Followed, Scales, event_density, follow
from .robust import OUTLIER, WeightedReadings, detrended, held
from .spectrum import slow_noise

_FIRST_COUNTS, _FIRST_ROWS = np.array([[0.6], [0.3]]), 200  # as if so many steps and kinks had been seen already
_SUSPECT = 3.0  # the odds on an event, before its rarity is counted
_CALMEST = 0.1  # the share of rows whose motion is left to the fit
_DRIFT_ROWS = 64
_SPELL_ROWS = 100  # about how long a lively spell lasts


class Known(NamedTuple):
    """What is not to be fitted: the least variance of the noise, whether that is all of it, and a level's wander."""

    least_noise: float
    has_no_more_noise: bool = False
    wander: float | None = None


class Unrest(NamedTuple):
    """For each reading (T,): the variances that the level and the rate gain on the way to the next, beyond what they
    always do; its noise's variance beyond the least, up to a factor; the chance that a step or a kink follows it; and
    the variance of any noise that the model takes for signal.
    """

    jump: np.ndarray
    swerve: np.ndarray
    loudness: np.ndarray
    step: np.ndarray
    kink: np.ndarray
    slow_noise: np.ndarray

    @staticmethod
    def none(count: int) -> "Unrest":
        zeros = np.zeros(count)
        return Unrest(zeros, zeros, zeros + 1, zeros, zeros, zeros)

    def inputs(self, rows: np.ndarray | None = None) -> dict[str, np.ndarray]:
        """For the model, on all the readings or only on some."""
        if rows is None:
            return {"jump": self.jump, "swerve": self.swerve, "loudness": self.loudness}
        moves = {name: np.add.reduceat(getattr(self, name), rows) for name in ("jump", "swerve")}
        return moves | {"loudness": self.loudness[rows]}

    def spread_over(self, readings: WeightedReadings, t: np.ndarray, seen: np.ndarray) -> dict[str, np.ndarray]:
        """The inputs on a fuller timeline, of which the readings are those `seen`.

        Beyond a track's ends the signal may do whatever it has done anywhere, and so too in a gap long enough to hide
        both the start of a change and its end.
        """
        if len(seen) == len(t):
            return self.inputs()
        is_last, before = ends(readings.track), held(seen, len(t))
        spans = np.where(is_last, 0.0, np.diff(readings.t, append=0.0))
        length = max(spans.sum(), 1.0)
        changes = (self.step + self.kink).sum() / length + 1 / _SPELL_ROWS  # in a unit of time
        hidden = (1 - np.exp(-changes * np.maximum(spans - 1, 0))) ** 3
        is_beyond = is_last[before] | (np.arange(len(t)) < seen[0])
        inputs = {"loudness": self.loudness[before]}
        for name in ("jump", "swerve"):
            gained = getattr(self, name)
            usual = gained[~is_last].sum() / length
            inside = gained / np.where(spans > 0, spans, 1.0) + hidden * usual
            inputs[name] = np.where(is_beyond, np.maximum(usual, is_last * gained)[before], inside[before])
            inputs[name] *= np.diff(t, append=t[-1])
        return inputs

    def cost(self, rows: np.ndarray) -> float:
        """In log-likelihood, of having chosen it to suit these rows."""
        changes = np.abs(np.diff(np.log(self.loudness + 0.1 * self.loudness.mean() + 1e-300), append=np.nan))
        return float(((self.step + self.kink)[rows].sum() + np.nansum(changes[rows]) / 4) * np.log(len(rows)))


def find_unrest(readings: WeightedReadings, scatter: np.ndarray, ceiling: np.ndarray, known: Known) -> Unrest:
    """The readings' `scatter` and a `ceiling` on their noise are (T,). Times are in usual steps."""
    kept = np.flatnonzero(readings.weight > 0)
    own_noise = np.minimum(scatter, ceiling) ** 2
    sound, scatter = readings.take(kept), scatter[kept]
    t, (y,), _, track = sound
    least, most = known.least_noise, known.least_noise if known.has_no_more_noise else np.inf
    # Rounded readings stay put and then change by a digit, which is no step.
    coarse = scatter if known.has_no_more_noise else np.maximum(scatter, (12 * least) ** 0.5)
    scales = Scales(*np.broadcast_arrays(1.0, np.median(coarse), coarse, least, most))
    y = _less_drift(t, y, track)
    found = np.empty((7, len(t)))
    for wide, own in pieces(len(t)):
        found[:, wide][:, own] = _both_ways(t[wide], y[wide], track[wide], Scales(*(x[wide] for x in scales)))[:, own]
    wander, bend, noise, step, leap, kink, turn = found

    # A change that takes a few rows leaves both filters in doubt, but its readings are plain enough.
    spans = np.where(ends(track), 1.0, np.diff(t, append=0.0))
    limit = OUTLIER**2 * (noise + np.roll(noise, -1) + wander * spans + bend * spans**3)
    changes = np.diff(y, append=0.0) * ~ends(track)
    if (changes**2 > limit).any():
        changes = np.roll(detrended(sound)[0], -1)
    is_sudden = (changes**2 > limit) & (spans > 0)
    step, leap = np.where(is_sudden, 1.0, step), np.where(is_sudden, np.maximum(changes**2, leap), leap)
    # Motion hides the noise, which is then taken to be no less than elsewhere.
    is_audible = own_noise[kept] > 1.01 * least
    noise = np.minimum(np.maximum(noise, np.median(noise[is_audible]) if is_audible.any() else 0.0), own_noise[kept])
    if known.wander is not None:
        wander, bend, kink, turn = np.zeros((4, len(t)))
        step, leap = np.where(step > 0.5, [step, leap], 0.0)
    jump, swerve = _beyond_calm(wander) * spans, _beyond_calm(bend) * spans

    # Back among the spikes, each of which takes its share of the time.
    before = held(kept, len(readings.t))
    own_spans = np.where(ends(readings.track), 1.0, np.diff(readings.t, append=0.0))
    is_inside = (readings.t >= t[before]) & (readings.track == track[before]) & (spans[before] > 0)
    share = is_inside * np.minimum(own_spans / np.where(spans > 0, spans, 1.0)[before], 1.0)
    jump, swerve, step, kink = (share * x[before] for x in (jump + leap, swerve + turn, step, kink))
    slow = 0 * t if known.has_no_more_noise else slow_noise(sound.y[0], track, scatter, causal=False)
    own_noise[kept] = noise
    return Unrest(jump, swerve, np.maximum(own_noise - least, 0.0), step, kink, slow[before])


def _beyond_calm(variance: np.ndarray) -> np.ndarray:
    """What the fit will not find for itself, where that is too much to be chance."""
    calm = np.quantile(variance, _CALMEST)
    return np.where(variance > 2 * calm, variance - calm, 0.0)


def _less_drift(t: np.ndarray, y: np.ndarray, track: np.ndarray) -> np.ndarray:
    """A steady slope that is small beside the noise would pass, here and there, for a level's wander."""
    spans = np.where(track == np.roll(track, _DRIFT_ROWS), t - np.roll(t, _DRIFT_ROWS), 0.0)
    slopes = (y - np.roll(y, _DRIFT_ROWS)) / np.where(spans > 0, spans, np.nan)
    low, middle, high = (within(track, slopes, methodcaller("quantile", q)) for q in (0.25, 0.5, 0.75))
    return y - np.where(low * high > 0, middle, 0.0) * (t - t[bounds(track)[0]])


def _both_ways(t: np.ndarray, y: np.ndarray, track: np.ndarray, scales: Scales) -> np.ndarray:
    """For each row: wander, bend and noise, and the chance and variance of a step after it and of a kink."""
    earlier, later = np.empty((2, len(t) + 1, REGIMES))
    forth = follow(t, y, track, scales, earlier[:-1])
    back = follow(t[::-1], y[::-1], track[-1] - track[::-1], Scales(*(x[::-1] for x in scales)), later[-2::-1])
    later[1:][ends(track)] = 1 / REGIMES
    chances = (earlier[:-1] + SWITCH / REGIMES) * (later[1:] + SWITCH / REGIMES)
    chances = np.maximum(chances - FAINT * (chances @ np.ones(REGIMES))[:, None], 0.0)
    sums = (chances @ np.c_[LADDER, np.ones(REGIMES)]).T
    wander, bend, noise = scales.variances(sums[:4] / sums[4])
    events = _events(np.diff(t, append=t[-1]) * ~ends(track), forth, back, wander, bend)
    return np.stack([wander, bend, noise, *events])


def _events(dt: np.ndarray, forth: Followed, back: Followed, wander: np.ndarray, bend: np.ndarray) -> list[np.ndarray]:
    """By how far the readings before and those after disagree on the level, and on the rate."""
    before = forth.belief.moved(dt, wander, bend)
    after = TrendBelief(*(np.roll(x[::-1], -1) for x in back.belief))
    level, rate = after.level - before.level, -after.rate - before.rate
    var, cross, rate_var = before.var + after.var, before.cross - after.cross, before.rate_var + after.rate_var
    rate_var += HIDDEN_SLOPE * (forth.wander + np.roll(back.wander[::-1], -1)) + 1e-12 * var
    room = np.maximum(1 - cross**2 / (var * rate_var), 1e-6)
    sizes = np.stack([level - cross / rate_var * rate, rate - cross / var * level])
    variances = room * np.stack([var, rate_var])
    odds = np.log(event_density(sizes, variances) * np.sqrt(2 * np.pi * variances)) + sizes**2 / variances / 2
    odds += np.log(np.minimum(dt, 30.0) + 1e-300)
    odds[:, dt == 0] = -np.inf

    # One event raises the odds all round it, and those places share its chance. How often they come is learnt.
    chances, gains = np.zeros((2, *odds.shape))
    if len(rows := np.flatnonzero(odds.max(axis=0) > np.log(_SUSPECT))):
        odds = odds[:, rows]
        side = np.sign(sizes[odds.argmax(axis=0), rows]).astype(int)
        is_first = (np.diff(rows, prepend=-2) > 1) | starts(side + 1)
        firsts, run = np.flatnonzero(is_first), np.cumsum(is_first) - 1
        peak = np.maximum.reduceat(odds.max(axis=0), firsts)
        odds, counts = np.exp(odds - peak[run]), 0.0
        for _ in range(4):
            weighted = odds * (counts + _FIRST_COUNTS) / (len(dt) + _FIRST_ROWS)
            sums = np.add.reduceat(weighted.sum(axis=0), firsts)
            chances[:, rows] = weighted / (sums + np.exp(-peak))[run]
            counts = chances.sum(axis=1, keepdims=True)
        # Squared, so that a doubtful event moves the estimate only in proportion. Its place is less sure than it seems.
        gains[:, rows] = (sums / (sums + np.exp(-peak)))[run] ** 2 * (weighted / sums[run]) ** 0.4
    gained = gains * (sizes**2 + variances)
    return [chances[0], gained[0], chances[1], gained[1]]
