"""A column of measurements: the model's signal, seen through Gaussian noise and spikes."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from .batch import Settings, ends, running_median, starts, within
from .cycles import with_peaks
from .noise import Scatter, local_scatter
from .regimes import FAINT
from .repeats import FEW_CHANGES, last_digit
from .robust import WeightedReadings, reweighted, rows_to_fit, screened
from .seasons import LEAST_FOUND_CYCLES, propose_waves
from .spectrum import most_white_noise
from .structure import Explanation, SeriesPrior, Waves, fit_structure
from .unrest import Known, Unrest, find_unrest

LONGEST_SPIKE = 3  # in rows: a change that lasts longer is a pair of steps
_LEAST_CHANGES = 20
_LEAST = 1e-4  # the finest resolution, as a share of the usual change from row to row
_LAGGING = 3.0  # times the noise
_SHARPEST = 0.2  # of the usual change: a model gains no more credit for readings that agree exactly


class Measured(NamedTuple):
    """`explanation` is of the `values` less `centre` over `scale`, which are the same along a track. All are (T,).

    `is_logarithm` says that the values are the column's.
    """

    explanation: Explanation
    values: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    is_logarithm: bool = False

    def log_chances(self, rows: np.ndarray, unit: float | None) -> np.ndarray:
        """Of each reading, given those before: its density, or the chance of its whole number of `unit`s."""
        mean, variance = self.explanation.predictions(rows)
        error = np.abs(self.values[rows] - self.centre[rows] - self.scale[rows] * mean)
        variance = self.scale[rows] ** 2 * np.maximum(variance + self.explanation.noise[rows], _SHARPEST**2)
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
        if settings.diffusion is None and track[0] != track[-1]:
            scale *= np.nan_to_num(_relative_change(changes, track), nan=1.0)
    readings = WeightedReadings(t, ((values - centre) / scale)[None], np.ones(len(t)), track)
    least = 1.0
    if settings.noise is None:
        is_rounded = np.count_nonzero(changes) >= FEW_CHANGES  # or else they are exact settings
        digit = is_rounded * last_digit(values, track, causal=False)[0] / float(np.median(scale))
        least = max(digit, _LEAST) / 12**0.5
    scatter = local_scatter(readings, np.full(len(t), least), causal=False)
    wander = None if settings.diffusion is None else float(np.sqrt(settings.diffusion * tick) / scale[0])
    known = Known(scatter.least[0] ** 2, False, wander) if settings.noise is None else Known(1.0, True, wander)
    readings = screened(readings, LONGEST_SPIKE, np.maximum(scatter.size, 3 * least * (settings.noise is None)))
    options = list(dict.fromkeys([Waves(), propose_waves(readings, calendar) if wander is None else Waves()]))
    found: list[Measured] = []
    for done, waves in enumerate(options):
        progress = lambda share, done=done: settings.progress(0.8 * (done + share) / len(options))
        explanation = _explained(with_peaks(readings, waves.periods), scatter, waves, known, progress)
        # Waves that change within a few cycles may be no season, but a way to follow noise that is not white.
        if waves.periods and explanation.structure.params["sway"] ** 2 * min(waves.periods) > 1 / LEAST_FOUND_CYCLES:
            slow = np.maximum(explanation.unrest.slow_noise, found[0].explanation.unrest.slow_noise)
            explanation = explanation._replace(unrest=explanation.unrest._replace(slow_noise=slow))
        found.append(Measured(explanation, values, centre, scale))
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
    readings: WeightedReadings, raw: Scatter, waves: Waves, known: Known, progress: Callable[[float], object]
) -> Explanation:
    """Find the unrest in what the waves leave, and then fit and weigh the readings by turns."""

    def fitted(unrest: Unrest, kind: str | None) -> Explanation:
        return Explanation(fit_structure(readings, unrest, _start(readings), waves, known, kind), readings, unrest)

    rest, scatter, kind = readings, raw.size, None
    if waves.speeds:
        loudness = np.maximum(scatter**2 - known.least_noise, 0)
        steady = fitted(Unrest.none(len(scatter))._replace(loudness=loudness), None)
        rest = readings._replace(y=readings.y - steady.path().mean[:, 2::2].sum(axis=1))
        scatter = local_scatter(rest, np.full(len(scatter), known.least_noise**0.5), causal=False).size
        rest = with_peaks(screened(rest, LONGEST_SPIKE, np.maximum(scatter, 3 * known.least_noise**0.5)), waves.periods)
        readings = readings._replace(weight=rest.weight)
        kind = steady.structure.kind  # seasons make a fit dear
    unrest = find_unrest(rest, scatter, raw.size, known)  # waves leave a ripple in readings that had no noise
    if not known.has_no_more_noise:
        unrest = unrest._replace(slow_noise=unrest.slow_noise + raw.hidden**2)
    found, suspects = fitted(unrest, kind), readings.outlier
    for done, is_first in enumerate((True, False)):
        progress((done + 2) / 4)
        path = found.path()
        lag = _lag(found, path.mean[:, 0]) if is_first and known.wander is None else np.zeros(len(scatter))
        leeway = np.sqrt(np.maximum(lag, np.roll(lag, 1)))
        readings = reweighted(readings, path.mean[None, :, 0], path.var[:, 0], found.noise, leeway)
        unrest = unrest._replace(jump=unrest.jump + lag)
        is_stale = is_first and (readings.outlier != suspects).any()
        found = fitted(unrest, found.structure.kind) if is_stale else Explanation(found.structure, readings, unrest)
    if waves.speeds and not known.has_no_more_noise:
        # Waves that change by more in a row than the noise follow it, and leave none of it to be seen.
        change = found.structure.params["sway"] ** 2 * float(np.square(waves.sizes).sum())
        is_sound = readings.weight > 0
        followed = most_white_noise(readings.y[0, is_sound], readings.track[is_sound]) * change / (change + found.noise)
        found = found._replace(unrest=unrest._replace(slow_noise=unrest.slow_noise + followed))
    return found


def _lag(found: Explanation, signal: np.ndarray) -> np.ndarray:
    """More variance (T,) for the level where it falls behind readings, which would otherwise pass for spikes: where
    several lie to one side of it, and where those beside a step may be across it, or on their way.
    """
    _, readings, unrest = found
    noise, misses = found.noise, readings.y[0] - signal
    sided = running_median(misses * (readings.weight > 0), 3, readings.track) ** 2
    sided *= sided > _LAGGING**2 * noise
    needed = np.maximum(sided, np.roll(sided, -1))
    if len(steps := np.flatnonzero(unrest.jump[:-1] > np.minimum(noise[:-1], noise[1:]))):
        size = signal[steps + 1] - signal[steps]
        for side, nearest in ((-1, steps), (1, steps + 1)):
            chance = np.ones(len(steps))
            across = np.max([noise.take(nearest - side * k, mode="clip") for k in range(1, LONGEST_SPIKE + 1)], axis=0)
            for distance in range(LONGEST_SPIKE):
                row, outer = (np.clip(nearest + side * k, 0, len(noise) - 1) for k in (distance, distance + 1))
                way, own = -side * np.sign(size) * misses[row], np.minimum(noise[row], noise[outer])
                is_between = (way > _LAGGING * own**0.5) & (way < np.abs(size))
                against = (np.abs(size) - way) ** 2 / across - way**2 / own + np.log(across / own)
                chance *= np.where(is_between, 1.0, np.exp(-np.clip(against, 0, 100) / 4)) * (readings.weight[row] > 0)
                np.maximum.at(needed, np.minimum(row, outer), (chance > FAINT) * chance * size**2 / 4)
    return needed * (np.diff(readings.t, append=0.0) > 0) * ~ends(readings.track)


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
