"""A column of measurements: the model's signal, seen through Gaussian noise and spikes."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from ... import api
from ...model.model import Model
from .batch import Settings, bounds, running_median, starts, within
from .causal import MEDIAN_SIZE
from .robust import WeightedReadings, jump_variance, reweighted, rows_to_fit, screened
from .seasons import propose_waves, with_peaks
from .structure import Explanation, Known, SeriesPrior, Waves, fit_structure

_LONGEST_SPIKE = 3  # in rows: a change that lasts longer is a pair of steps
_STEP_SEARCHES = 4
_LEAST_CHANGES = 20
_UNREST_ROWS, _UNREST_BY_CHANCE = 11, 2.5  # the variance that so few rows show is seldom over this times the true one
_LEAST = 1e-4  # the finest resolution, as a share of the usual change from row to row


class Measured(NamedTuple):
    """`explanation` is of the `values` less `centre` over `scale`, which are the same along a track. All are (T,).

    `resolution` is the size of the last digit over `scale`, or 0. `is_logarithm` says that the values are the column's.
    """

    explanation: Explanation
    values: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    resolution: float
    is_logarithm: bool = False

    def rounding_bias(self) -> float:
        """The variance of the rounding that no average removes, since too little noise carries a reading across it."""
        if not (rounding := self.resolution**2 / 12):
            return 0.0
        return rounding * float(np.exp(-(np.pi**2) / 3 * max(self.explanation.structure.noise / rounding - 1, 0)))

    def unrest(self, signal: np.ndarray) -> np.ndarray:
        """A factor (T,) on the std, where the readings around lie further from the `signal` than noise explains."""
        structure, readings, _ = self.explanation
        misses = running_median(np.abs(readings.y[0] - signal), _UNREST_ROWS, readings.track) / MEDIAN_SIZE[1]
        return np.sqrt(1 + np.maximum(misses**2 / structure.noise - _UNREST_BY_CHANCE, 0.0))

    def log_chances(self, rows: np.ndarray, unit: float | None) -> np.ndarray:
        """Of each reading, given those before: its density, or the chance of its whole number of `unit`s."""
        mean, variance = self.explanation.predictions(rows)
        error = np.abs(self.values[rows] - self.centre[rows] - self.scale[rows] * mean)
        variance = self.scale[rows] ** 2 * (variance + self.explanation.structure.noise)
        if unit is None:
            return -0.5 * (error**2 / variance + np.log(2 * np.pi * variance)) - self.is_logarithm * self.values[rows]
        from scipy.special import ndtr

        std = np.sqrt(np.maximum(variance - unit**2 / 12, variance / 4))  # before the rounding
        return np.log(ndtr((unit / 2 - error) / std) - ndtr((-unit / 2 - error) / std) + 1e-300)


def explain_measured(
    t: np.ndarray, track: np.ndarray, values: np.ndarray, tick: float, calendar: Sequence[float], settings: Settings
) -> list[Measured]:
    """With no season, and with those that the values may have. `t` and `calendar` are in steps of `tick`."""
    centre = within(track, values, pl.Expr.median)
    changes = np.where(starts(track), 0.0, np.abs(np.diff(values, prepend=0.0)))
    # In units of the usual step and the usual change, one start for the fit suits every column and every track.
    scale = np.full(len(t), settings.noise or 1.0)
    if settings.noise is None:
        scale *= np.median(changes[changes > 0])
        if settings.diffusion is None:
            scale *= np.nan_to_num(_relative_change(changes, track), nan=1.0)
    resolution = _resolution(changes / scale) if settings.noise is None else 1.0
    wander = None if settings.diffusion is None else float(np.sqrt(settings.diffusion * tick) / scale[0])
    known = Known(resolution**2 / 12, False, wander) if settings.noise is None else Known(1.0, True, wander)
    readings = WeightedReadings(t, ((values - centre) / scale)[None], np.ones(len(t)), track)
    readings = screened(readings, _LONGEST_SPIKE, resolution)
    options = list(dict.fromkeys([Waves(), propose_waves(readings, calendar) if wander is None else Waves()]))
    digit = max(resolution, _last_decimal(values) / float(np.median(scale))) if settings.noise is None else 0.0
    found = []
    for done, waves in enumerate(options):
        progress = lambda share, done=done: settings.progress(0.8 * (done + share) / len(options))
        explanation = _explained(with_peaks(readings, waves.periods) if done else readings, waves, known, progress)
        found.append(Measured(explanation, values, centre, scale, digit))
    return found


def scatters_in_proportion(values: np.ndarray, track: np.ndarray) -> bool:
    """Whether the values are positive and plainly change by more where they are larger, as sales and prices do."""
    if values.min() <= 0:
        return False
    level = np.log(running_median(values, 9, track))
    changes = np.where(starts(track), 0.0, np.abs(np.diff(values, prepend=0.0)))
    if (moves := changes > 0).sum() < _LEAST_CHANGES:
        return False
    level = (level - within(track, level, pl.Expr.mean))[moves]
    # The logarithm of a change scatters by about 1, so the slope's error is about one over the root of this.
    leverage = level @ level
    return bool(level @ np.log(changes[moves]) > max(leverage / 2, leverage**0.5, 1.0))


def _explained(
    readings: WeightedReadings, waves: Waves, known: Known, progress: Callable[[float], object]
) -> Explanation:
    """Fit, find the steps, and weigh the readings, by turns."""
    leeway = _turbulence(readings)
    jump = np.zeros(len(readings.t))
    structure = fit_structure(readings, jump, _start(readings), waves, known)
    kind = structure.kind if waves.speeds else None  # seasons make a fit dear
    for _ in range(_STEP_SEARCHES):
        found = _steps(readings, structure.model, jump)
        if not found.any():
            break
        jump = jump + found
        structure = fit_structure(readings, jump, _start(readings), waves, known, kind)
    suspects = readings.outlier
    for done, may_refit in enumerate((False, True, False)):
        progress((done + 2) / 5)
        path = readings.run(api.smooth, structure.model, jump=jump)
        readings = reweighted(readings, path.mean[None, :, 0], path.var[:, 0], structure.noise, leeway)
        if may_refit and (readings.outlier != suspects).any():
            structure = fit_structure(readings, jump, _start(readings), waves, known, kind)
    return Explanation(structure, readings, jump)


def _start(readings: WeightedReadings) -> SeriesPrior:
    """Far wider than the readings could need."""
    sample = readings.take(rows_to_fit(readings.weight > 0))
    slopes = np.diff(sample.y[0]) * (np.diff(sample.track) == 0)
    steepest = float(np.abs(running_median(slopes, 15, sample.track[1:])).max())
    return SeriesPrior(100 * (1 + float(np.abs(readings.y[0, readings.weight > 0]).max())), 10 * (1 + steepest))


def _relative_change(changes: np.ndarray, track: np.ndarray) -> np.ndarray:
    """Each track's usual change over that of all, (T,). Small differences are put down to chance."""
    size = np.where(changes > 0, changes, np.nan)
    ratio = np.log(within(track, size, pl.Expr.median) / np.nanmedian(size))
    chance = 2 / np.sqrt(np.maximum(within(track, size, pl.Expr.count), 1))
    return np.exp(ratio * ratio**2 / (ratio**2 + chance**2))


def _resolution(changes: np.ndarray) -> float:
    """The size of the last digit, where readings are rounded so coarsely that they often change by just that."""
    least = changes[changes > 0].min()
    return max(float(least), _LEAST) if np.isclose(changes, least, atol=0).sum() >= 10 else _LEAST


def _last_decimal(values: np.ndarray) -> float:
    """The place to which they are written, which shows even if they seldom change. It is 0 past the sixth."""
    return next((10.0**-k for k in range(7) if np.array_equal(values.round(k), values)), 0.0)


def _turbulence(readings: WeightedReadings) -> np.ndarray:
    """How much more than usual the readings change around each row. In a wild stretch, a wild value is no spike."""
    changes = np.abs(np.diff(readings.y[0], prepend=readings.y[0, 0]))
    changes = np.where(starts(readings.track), np.roll(changes, -1), changes)
    local = running_median(changes, 4 * _LONGEST_SPIKE + 1, readings.track)
    return np.sqrt(np.maximum(local**2 - np.median(local) ** 2, 0))


def _steps(readings: WeightedReadings, model: Model, jump: np.ndarray) -> np.ndarray:
    """The variance (T,) to allow after each row where the readings before and those after disagree on the level."""
    t, y, weight, track = readings
    before = readings.run(api.filter, model, jump=jump).predicted
    backwards = WeightedReadings(t[-1] - t[::-1], y[:, ::-1], weight[::-1], track[-1] - track[::-1])
    after = backwards.run(api.filter, model, jump=np.roll(jump[::-1], -1))
    size = after.mean[::-1, 0] - before.mean[:, 0]
    score = np.abs(size) / np.sqrt(after.var[::-1, 0] + before.var[:, 0])
    rows = np.flatnonzero((weight > 0) & (t > t[bounds(track)[0]]))
    # Noise alone reaches about sqrt(2 ln T). A step also raises the score around it, so only the peak of a run counts.
    high = np.flatnonzero(score[rows] > np.sqrt(2 * np.log(len(t))) + 1.2)
    runs = np.split(rows[high], np.flatnonzero(np.diff(high) > _LONGEST_SPIKE) + 1)
    peaks = np.array([run[np.argmax(score[run])] for run in runs if len(run)], int)
    sizes = size[peaks]
    # A first reading after a step can look like a spike, and would be left on the wrong side.
    is_across = (weight == 0) & (np.abs(y[0] - before.mean[:, 0] - size) < np.abs(size) / 2) & (t > t[bounds(track)[0]])
    for _ in range(_LONGEST_SPIKE):
        peaks -= is_across[peaks - 1]
    return np.where(jump > 0, 0.0, jump_variance(t, peaks, sizes))
