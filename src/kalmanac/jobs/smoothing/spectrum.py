"""Noise that lasts some rows, which a filter follows as it would the signal.

Sums of white noise, an autoregression and a signal are weighed by Whittle's likelihood of the spectrum. The fastest
part of a column is its noise, the slowest is its signal, and one between them is as likely to be either.
"""

from functools import cache

import numpy as np

from .batch import places, running_median, starts
from .causal import recent_median
from .robust import OUTLIER, held

_WINDOWS = np.unique(np.geomspace(8, 4096, 28).round().astype(int))  # rows
_BANDS = np.pi * 2 ** np.arange(-11.25, 0, 0.5)  # their middles, in radians a row
_MODELS, _AT_ONCE = 4096, 64
_LONGEST = 30  # rows of memory, beyond which an error is drift
_LOWEST_CUTOFF = 0.25  # of a sensor's filter, in radians a row. What is smoother is signal
_MOST_LINES = 40  # that a band counts as, since no model of so few is right to more than a sixth
_CLEANEST = 300.0  # the frequency at which a signal would pass its noise. Many columns have next to none
_RECENT_ROWS = 15


def most_white_noise(y: np.ndarray, track: np.ndarray) -> float:
    """The variance that the faster half of the spectrum leaves room for, between its lines."""
    changes = (np.diff(y, prepend=0.0) * ~starts(track))[-16 * _WINDOWS[-1] :]
    power, speeds = _periodogram(changes[None])
    return float(np.median((power[0] / _gain(speeds) ** 2)[len(speeds) // 2 :]) / np.log(2))


def slow_noise(y: np.ndarray, track: np.ndarray, scatter: np.ndarray, causal: bool) -> np.ndarray:
    """The variance to allow for it in each of the readings (T,), which have this `scatter`."""

    def usual(x: np.ndarray, rows: int = _RECENT_ROWS) -> np.ndarray:
        return recent_median(x, track, rows) if causal else running_median(x, rows, track)

    changes = np.diff(y, prepend=0.0) * ~starts(track)
    usual_change, usual_scatter = usual(changes), usual(scatter)
    off = np.abs(changes - usual_change)
    # Readings that were filtered or interpolated lie close to their chords, however far they move.
    spread = usual(off, 4 * _RECENT_ROWS + 1) * (y != np.roll(y, 1))
    usual_scatter = np.maximum(usual_scatter, spread)
    changes = np.where(off > OUTLIER * usual_scatter, usual_change, changes)

    lasts, sizes, nearest = _windows(track, causal)
    shares = np.zeros(len(lasts))
    for size in np.unique(sizes[sizes >= _WINDOWS[0]]).tolist():
        own = np.flatnonzero(sizes == size)
        for some in np.array_split(own, 1 + (len(own) - 1) // _AT_ONCE):
            rows = lasts[some, None] - np.arange(size)
            units = np.sqrt(np.mean(usual_scatter[rows] ** 2, axis=1, keepdims=True))
            shares[some] = _expected(changes[rows] / units)
    return shares[nearest] * np.clip(scatter, spread, usual_scatter) ** 2


def _windows(track: np.ndarray, causal: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The last row and the size of each stretch that is judged, and the one that speaks for each row."""
    count, largest = len(track), _WINDOWS[-1]
    if not causal:
        lasts = np.linspace(min(largest, count - 1), count - 1, 1 + count // largest).astype(int)
        return lasts, np.full(len(lasts), lasts[0]), np.arange(count) * len(lasts) // count
    earlier = places(track)
    sizes = np.append(0, _WINDOWS)[np.searchsorted(_WINDOWS, earlier, side="right")]
    lasts = np.flatnonzero((earlier == sizes) | (earlier % largest == 0))
    return lasts, sizes[lasts], held(lasts, count)


def _gain(speeds: np.ndarray) -> np.ndarray:
    """Of a difference."""
    return 2 * np.sin(speeds / 2)


def _periodogram(changes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The power of each window at each speed, and those speeds."""
    size = changes.shape[1]
    taper = np.minimum(3 * np.hanning(size + 2)[1:-1], 1.0)
    changes = changes - (changes @ taper / taper.sum())[:, None]
    power = np.abs(np.fft.rfft(changes * taper)[:, 1:]) ** 2 / (taper @ taper)
    return power, 2 * np.pi * np.arange(1, size // 2 + 1) / size


def _expected(changes: np.ndarray) -> np.ndarray:
    """The variance of the slow noise behind each window of changes, (windows, rows)."""
    power, speeds = _periodogram(changes)
    band = np.searchsorted(_BANDS[1:] / 2**0.25, speeds)
    bands, firsts, lines = np.unique(band, return_index=True, return_counts=True)
    power, weights = np.add.reduceat(power, firsts, axis=1) / lines, 1 / (1 / lines + 1 / _MOST_LINES)

    spectra, slow = _models()
    scales = (power * weights) @ (1 / spectra[bands]) / weights.sum() + 1e-100
    logliks = -weights.sum() * np.log(scales) - weights @ np.log(spectra[bands])
    best = logliks.max(axis=1, keepdims=True)
    # Where even the best model misses the spectrum, its lead over the others counts for that much less.
    deviance = -2 * (best + np.log(power + 1e-100) @ weights[:, None])
    chances = np.exp((logliks - best) / np.maximum(deviance / len(bands), 1))
    expected = (chances * scales) @ slow[bands[0]] / chances.sum(axis=1)

    # Noise is no stronger at any speed than at a slower one, so what stands above that is a swing of the signal.
    room = np.minimum.accumulate(power / _gain(_BANDS[bands]) ** 2 * np.exp(3 / np.sqrt(lines)), axis=1)
    return np.minimum(expected, room @ lines / lines.sum())


@cache
def _models() -> tuple[np.ndarray, np.ndarray]:
    """An even sample of the prior, as (bands, models): the spectrum of each one's changes, and the variance of its
    slow noise if no lower band is seen.
    """
    draws = np.outer(np.sqrt([2, 3, 5, 7, 11, 13, 17, 19]), range(_MODELS)) % 1
    kind, lasting, mix, steepness, slowness, form, bend, ring = draws

    # Noise is white, an autoregression, both, or what a sensor's low-pass filter leaves of white noise.
    is_white, has_both, is_filtered = kind < 0.4, (kind > 0.6) & (kind < 0.8), kind > 0.8
    memory = np.where(is_filtered, _LOWEST_CUTOFF**-1, _LONGEST / (1 + has_both)) ** lasting
    kept = ~is_white * np.exp(-1 / memory)
    floor = np.select([has_both, is_filtered], [0.3 * 10**mix * (1 - kept) ** 2, 1e-9**mix / 100])

    def noise(gain: np.ndarray) -> np.ndarray:
        poles = 1 + 3 * steepness**2
        warped = gain / np.sqrt(np.maximum(1 - gain**2 / 4, 0.01))
        return floor + 1 / (
            1 + np.where(is_filtered, (warped * memory) ** (2 * poles), kept * (gain / (1 - kept)) ** 2)
        )

    # A signal is a level, a trend or a smoother swing. It passes the noise at some frequency, and may level off below.
    crossing = (
        _BANDS[0] * (np.select([is_white, is_filtered], [_CLEANEST, 0.5 / memory], 1 / memory) / _BANDS[0]) ** slowness
    )
    order = np.select([form < 0.4, form < 0.8], [1, 2], 4)
    corner = ((form % 0.4 > 0.2) | (order > 2)) * 0.5 ** (order / 2) * 0.1**bend
    momentum = (form < 0.15) * 100**ring  # of a level whose changes last a while, as an economy's do
    ring *= 0.95 * (order > 1)

    def shape(gain: np.ndarray) -> np.ndarray:
        fall = ((gain / crossing) ** order - ring * corner) ** 2 + (1 - ring**2) * corner**2
        return (1 + momentum / (1 + (gain / 0.05**bend) ** 2)) / fall

    gain = _gain(_BANDS[:, None])
    signal = noise(crossing) * shape(gain) / shape(crossing)
    share = np.where(has_both, 0.5 * (signal > 3 * noise(gain)), 1.0)
    # The variance beyond that of the white noise that it passes for.
    unseen = (_BANDS / _BANDS.sum()) @ (noise(gain) - noise(gain[-1]))
    return gain**2 * (noise(gain) + signal), share * unseen
