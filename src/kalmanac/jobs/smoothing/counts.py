"""A column of counts: the model is of the logarithm of their rate, and their variance is a multiple of it.

The multiple is 1 for Poisson's law, and more for counts that come in lumps. Each pass smooths the readings as
linearised about the last, with the kernels of any other column. Where that settles, the total is kept.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from .batch import running_median, total, within
from .cycles import with_peaks
from .robust import WeightedReadings
from .seasons import propose_waves
from .structure import Explanation, SeriesModel, SeriesPrior, Waves, fit_structure
from .unrest import Known, Unrest, find_unrest

LUMPY = 0.5  # the mean square of the changes over that of the readings, which is 2 for lone events
_LEAST_READINGS = 20
_LARGE = 30  # counts that seldom fall below this are as good as Gaussian
_REACH, _LARGEST_MOVE, _SETTLED, _MOST_PASSES = 3.0, 1.5, 0.01, 20  # the first three in the logarithm
_LARGEST_SWERVE = 0.01
_EVENTS = 20  # in the window of the first guess


def count_unit(values: np.ndarray) -> float | None:
    """What the readings may be counts of: whole numbers, or brief amounts among zeros, such as rain. Or None."""
    if len(values) < _LEAST_READINGS or values.min() < 0 or not 0 < values.max() < 2**53:
        return None
    if (values % 1).any():
        is_lumpy = np.mean(np.diff(values) ** 2) > LUMPY * np.mean(values**2)
        return float(values[values > 0].mean()) / 10 if is_lumpy and np.mean(values == 0) > 0.5 else None
    unit = float(np.gcd.reduce(values.astype(np.int64)))
    scatter = np.mean(np.diff(values, 2) ** 2) / 6
    return unit if np.quantile(values, 0.1) < _LARGE * unit and scatter > 0.3 * unit * values.mean() else None


class CountedSeries(NamedTuple):
    """`explanation` is of the logarithm of the rate over `usual`, (T,), which is the mean of the row's track."""

    explanation: Explanation
    counts: np.ndarray
    usual: np.ndarray

    def log_chances(self, rows: np.ndarray) -> np.ndarray:
        """Of each count, given those before: a negative binomial of the predicted mean and variance."""
        from scipy.special import gammaln

        logarithm, variance = self.explanation.predictions(rows)
        mean = self.usual[rows] * np.exp(np.clip(logarithm, -30, 30))
        y = self.counts[rows].round()
        extra = self.explanation.noise[rows] - 1 + mean * np.expm1(np.minimum(variance, 2.0)) + 1e-6
        shape = mean / extra
        return gammaln(y + shape) - gammaln(shape) - gammaln(y + 1) + y * np.log(extra) - (y + shape) * np.log1p(extra)


def explain_counts(
    t: np.ndarray, track: np.ndarray, counts: np.ndarray, calendar: Sequence[float]
) -> list[CountedSeries]:
    """With no season, and with those that the counts may have."""
    high = np.nan_to_num(within(track, np.where(counts > 0, counts, np.nan), lambda x: x.quantile(0.9, "lower")))
    is_sound = counts <= 4 * np.maximum(high, running_median(counts, 7, track)) + 10
    used = with_peaks(WeightedReadings(t, counts[None], 1.0 * is_sound, track), calendar).weight
    usual = np.maximum(total(used * counts, track), 0.5) / total(used, track)
    width = int(np.clip(_EVENTS / usual.mean(), _EVENTS, len(t)))
    nearby = within(track, np.where(used > 0, counts, np.nan), lambda x: _rolling_mean(x, width))
    guess = np.log(0.9 * np.nan_to_num(nearby) / usual + 0.1)

    known = Known(_least_dispersion(counts[used > 0], calendar))

    def linearised(logarithm: np.ndarray) -> WeightedReadings:
        rate = usual * np.exp(logarithm)
        return WeightedReadings(t, (logarithm + counts / rate - 1)[None], used * rate, track)

    def settled(structure: SeriesModel, unrest: Unrest, logarithm: np.ndarray, passes: int) -> np.ndarray:
        for _ in range(passes):
            move = Explanation(structure, linearised(logarithm), unrest).path().mean[:, 0] - logarithm
            logarithm = logarithm + np.clip(move, -_LARGEST_MOVE, _LARGEST_MOVE)
            if np.abs(move).max() < _SETTLED:
                break
        return logarithm

    def explained(waves: Waves) -> CountedSeries:
        start = SeriesPrior(_REACH, _REACH * (track[-1] - track[0] + 1) / (np.ptp(t) + 1))
        unrest = Unrest.none(len(t))
        structure = fit_structure(linearised(guess), unrest, start, waves, known)
        logarithm = settled(structure, unrest, guess, 3)
        steady = Explanation(structure, linearised(logarithm), unrest)
        season = np.exp(steady.path().mean[:, 2::2].sum(axis=1))
        unrest = _unrest(
            WeightedReadings(t, counts[None], used, track), season, usual * np.exp(logarithm), steady.noise[0]
        )
        structure = fit_structure(linearised(logarithm), unrest, start, waves, known, structure.kind)
        logarithm = settled(structure, unrest, logarithm, _MOST_PASSES)
        return CountedSeries(Explanation(structure, linearised(logarithm), unrest), counts, usual)

    waves = propose_waves(linearised(guess)._replace(weight=used), calendar)
    waves = waves._replace(sizes=tuple(min(size, _REACH) for size in waves.sizes))
    return [explained(each) for each in dict.fromkeys([Waves(), waves])]


def _least_dispersion(counts: np.ndarray, calendar: Sequence[float]) -> float:
    """Where most rows are empty, the fit hears too little from the rest, and would take each lump for a burst."""
    if np.mean(counts == 0) < 0.5:
        return 1.0
    pairs = ((counts[lag:], counts[:-lag]) for lag in map(round, (1, *calendar)) if 2 * lag < len(counts))
    return max(min(0.8 * np.sum((a - b) ** 2) / max(np.sum(a + b), 1) for a, b in pairs), 1.0)


def _unrest(counts: WeightedReadings, season: np.ndarray, rate: np.ndarray, dispersion: float) -> Unrest:
    """Found in twice the root of the counts, whose noise is the same at any rate, and carried over to the logarithm."""
    roots = 2 * (np.sqrt(counts.y / dispersion + 3 / 8) - np.sqrt(rate / dispersion + 3 / 8) * (1 - season**-0.5))
    ones = np.ones(len(rate))
    found = find_unrest(counts._replace(y=roots), ones, ones, Known(1.0, has_no_more_noise=True))
    slope = dispersion / rate * (1 + 3 / 8 * dispersion / rate)  # squared
    jump, swerve = np.minimum(found.jump * slope, _REACH**2), np.minimum(found.swerve * slope, _LARGEST_SWERVE)
    return found._replace(jump=jump, swerve=swerve, loudness=ones)


def _rolling_mean(values: pl.Expr, width: int) -> pl.Expr:
    return values.rolling_mean(width, min_samples=1, center=True)
