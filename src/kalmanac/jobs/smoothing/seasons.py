"""Which seasons a column may have. Times are in usual steps.

This only proposes, by least squares. The likelihood of the whole model decides.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from .batch import running_median, starts
from .cycles import with_peaks
from .robust import WeightedReadings
from .structure import Waves

_SAMPLE_ROWS, _SAMPLE_TRACKS = 4000, 6
_LEAST_CYCLES, LEAST_FOUND_CYCLES = 2, 4  # of a calendar's period, and of one that only the data suggest
_MOST_SEASONS = 3
_WORK = 6e7  # rows times states squared
_LONG_PERIOD, _LONG_LOG = 60, 50_000  # rows. A trend follows such a season, so in such a log it is not worth its time
_PEAKED_PERIODS = (*range(2, 25), 52)  # with no calendar, spikes at any other interval are a fault that repeats
_GAINS = (1.0, 0.4, 0.1, 0.01)  # of the levels that stand in for the trend
_WORTH = 3.0  # the log-likelihood that a harmonic must add


class _Proposal(NamedTuple):
    gain: float
    period: float
    speeds: np.ndarray
    powers: np.ndarray


def propose_waves(readings: WeightedReadings, calendar: Sequence[float]) -> Waves:
    """The seasons worth fitting, among the `calendar`'s periods and the spectrum's. Rows of no weight are spikes."""
    count = len(readings.t)
    room = min(26 if count <= 1000 else 16, (int(np.sqrt(_WORK / count)) - 2) // 2)
    first = np.flatnonzero(starts(readings.track))
    sizes = np.diff(first, append=count)
    longest = np.argsort(-sizes, kind="stable")[:_SAMPLE_TRACKS]
    tracks = [readings.take(slice(first[i], first[i] + sizes[i])) for i in longest]
    span = np.ptp(tracks[0].t) + 1
    waves = Waves()
    periods = [period for period in calendar if 2 <= period <= 1.01 * span / _LEAST_CYCLES]
    while len(waves.periods) < _MOST_SEASONS and room > len(waves.speeds):
        found = [x for x in _in_spectrum(tracks[0], waves) if not np.isclose(x, periods, rtol=x / span / 2).any()]
        proposals = [
            _proposal(tracks, period, period in periods or period in _PEAKED_PERIODS, waves, room - len(waves.speeds))
            for period in (*periods, *found)
            if period not in waves.periods and (period <= _LONG_PERIOD or count <= _LONG_LOG)
        ]
        best = max(proposals, key=lambda each: each.gain - np.log(count) * (each.period in found), default=None)
        if best is None or best.gain < _WORTH + np.log(count) * (best.period in found):
            break
        sizes = np.sqrt(best.powers + best.powers.mean() / 4)
        waves = Waves(
            (*waves.periods, best.period), (*waves.speeds, *best.speeds.tolist()), (*waves.sizes, *sizes.tolist())
        )
    return waves


def _basis(t: np.ndarray, speeds: Sequence[float] | np.ndarray) -> np.ndarray:
    angles = np.outer(t - t[0], speeds)
    return np.stack([np.cos(angles), np.sin(angles)], axis=2).reshape(len(t), -1)


def _in_spectrum(track: WeightedReadings, waves: Waves) -> list[float]:
    """The periods of which the sharpest line in the spectrum may be a harmonic, and that of the lowest line."""
    t, y = track.t[-_SAMPLE_ROWS:], track.y[0, -_SAMPLE_ROWS:]
    size = min(int(t[-1] - t[0] + 0.5), 4 * _SAMPLE_ROWS)
    if min(size, len(t)) < 6 * LEAST_FOUND_CYCLES:
        return []
    grid = t[-1] - np.arange(size, -1, -1.0)
    changes = np.diff(np.interp(grid, t, y))
    taken = np.c_[np.ones(size), _basis(grid[1:], waves.speeds)]
    changes -= taken @ np.linalg.lstsq(taken, changes, rcond=1e-6)[0]
    fine = 16  # frequencies between two that the record tells apart
    power = np.abs(np.fft.rfft(changes * np.hanning(size + 2)[1:-1] ** 0.25, fine * size)) ** 2
    coarse = power[::fine]
    floor = running_median(coarse, 31, np.zeros(len(coarse), int)).repeat(fine)[: len(power)] / np.log(2)
    is_line = (power > (np.log(size) + 4) * floor) & (power >= np.roll(power, 1)) & (power >= np.roll(power, -1))
    lines = np.flatnonzero(is_line[fine * LEAST_FOUND_CYCLES :]) + fine * LEAST_FOUND_CYCLES
    if not len(lines):
        return []
    periods = fine * size / np.append(lines[power[lines].argmax()] / np.arange(1, 7), lines[0])
    is_whole = np.abs(periods - periods.round()) < periods**2 / size / 8
    periods = np.unique(np.where(is_whole, periods.round(), periods))
    return periods[periods <= size / LEAST_FOUND_CYCLES].tolist()


def _proposal(tracks: list[WeightedReadings], period: float, may_peak: bool, waves: Waves, room: int) -> _Proposal:
    """The first so many harmonics of a period that add most to the waves that there are."""
    speeds = 2 * np.pi / period * np.arange(1, min(int(period / 2 + 1e-6), room) + 1)
    # A season that changes has lines beside its own, which its waves follow already.
    speeds = speeds[(np.abs(speeds[:, None] - waves.speeds) > 3 * np.pi / np.ptp(tracks[0].t)).all(axis=1)]
    best = _Proposal(-np.inf, period, speeds, speeds)
    fits: list[tuple[np.ndarray, np.ndarray]] = []
    for track in tracks:
        track = track.take(slice(None, None, 1 + int(period) // 400)).take(slice(-_SAMPLE_ROWS // len(tracks), None))
        if may_peak:
            track = with_peaks(track, [period, *waves.periods])
        t, y = track.t[track.weight > 0], track.y[0, track.weight > 0]
        speeds = speeds if fits else speeds[: max((len(t) - 2 * len(waves.speeds) - 4) * 2 // 7, 0)]
        if len(speeds) and len(t) > 2 * (len(speeds) + len(waves.speeds)) + 4:
            fits.append(_regressed(t, y, waves.speeds, speeds, np.ptp(t) / period))
    if fits:
        gains = sum(gain for gain, _ in fits) - len(fits) * _WORTH * np.arange(1, len(speeds) + 1)
        count = int(gains.argmax()) + 1
        best = _Proposal(gains.max(), period, speeds[:count], np.mean([power[:count] for _, power in fits], axis=0))
    return best


def _regressed(
    t: np.ndarray, y: np.ndarray, taken: Sequence[float], speeds: np.ndarray, cycles: float
) -> tuple[np.ndarray, np.ndarray]:
    """The log-likelihood that the first 1, 2… waves add, and each one's squared size, about a level that wanders."""
    table = np.c_[(t - t[0]) / np.ptp(t), _basis(t, [*taken, *speeds]), y]
    frame = pl.from_numpy(table, orient="row")
    old = 1 + 2 * len(taken)
    logliks, powers = [], []
    for gain in _GAINS:
        errors = table[1:] - frame.select(pl.all().ewm_mean(alpha=gain)).to_numpy()[:-1]
        sizes = np.abs(errors[:, -1])
        if (is_wild := sizes > 8 * np.quantile(sizes, 0.9)).sum() < cycles / 2:  # a step, and too rare for a season
            errors = errors[~is_wild]
        products = errors.T @ errors
        # The ridge leaves nothing to a wave that these times cannot show.
        root = np.linalg.cholesky(products + np.diag(1e-9 * products.diagonal() + 1e-9))
        left = np.cumsum(root[-1, ::-1] ** 2)[::-1][old::2]
        freedom = len(errors) - old - 2 * np.arange(len(left))
        logliks.append(-0.5 * (len(t) * np.log(left / freedom) - 2 * np.arange(len(left)) + np.log(1 + 1 / gain)))
        ridge = 1e-3 * np.median(products.diagonal()[old:-1]) * np.eye(len(root) - 1)
        amplitudes = np.linalg.solve(products[:-1, :-1] + ridge, products[-1, :-1])[old:]
        powers.append(amplitudes[::2] ** 2 + amplitudes[1::2] ** 2)
    best = np.max(logliks, axis=0)
    return best[1:] - best[0], powers[int(np.argmax(np.array(logliks)[:, -1]))] + 1e-12
