"""A column in a causal run: each row from whichever of several levels and trends has lately predicted best."""

import numpy as np

from ...model.gaussian import Gaussian
from ...model.model import Model
from . import causal
from .batch import Settings, so_far, starts, within
from .robust import WeightedReadings, held
from .structure import Start, first_state, moved

# The wander of a level, or the bend of a trend, in a usual step, over the noise.
_WANDERS, _BENDS = (0.02, 0.1, 0.4, 2.0), (0.001, 0.01, 0.1, 1.0)
_MEMORY, _VAGUE = 100, 1e20


def followed(t: np.ndarray, track: np.ndarray, values: np.ndarray, settings: Settings) -> tuple[np.ndarray, ...]:
    """Each row's mean, std, rate, whether it is an outlier, and its noise.

    The first two readings of a track pass through, as they say nothing of noise.
    """
    seen = np.flatnonzero(~np.isnan(values))
    origin = within(track, values, lambda value: value.drop_nulls().first())
    readings = WeightedReadings(t[seen], (values - origin)[None, seen], np.ones(len(seen)), track[seen])
    steps = np.where(starts(readings.track), 0.0, np.diff(readings.t, prepend=0.0))
    tick = np.nan_to_num(causal.recent_median(np.where(steps > 0, steps, np.nan), readings.track), nan=1.0)
    if settings.noise is None:
        noise = causal.recent_noise(readings)
        readings = readings._replace(weight=1.0 * ~np.isnan(noise))
        noise = np.fmax(noise, 1e-9 * np.abs(values[seen]) + 1e-30)
        noise = np.fmax(noise, _noise_of_events(values[seen], readings.track))
    else:
        noise = np.full(len(seen), settings.noise)
    readings, _ = readings.among(t, track, seen, jump=0 * tick)
    before, zeros = held(seen, len(t)), np.zeros(len(t))
    noise, tick = noise[before], tick[before]

    def move(x: np.ndarray, dt: float, wander: float, bend: float, fresh: float) -> Gaussian:
        return moved(x, dt, fresh, start, wander * wander * dt, bend)

    def sensor(x: np.ndarray, noise: float, doubt: float) -> Gaussian:
        return Gaussian(x[0], var=noise * noise * doubt)

    options = [(share * noise / tick**0.5, zeros) for share in _WANDERS]
    options += [(zeros, share * noise / tick**1.5) for share in _BENDS]
    options = options if settings.diffusion is None else [(zeros + settings.diffusion**0.5, zeros)]
    choice = causal.Choice(readings, noise, _MEMORY, reads=(1.0, 0.0))
    for done, (wander, bend) in enumerate(options):
        settings.progress(done / len(options))
        start = Start(_VAGUE, _VAGUE if bend.any() else 0.0)
        model = Model(first_state(start), move, sensor)
        choice.offer(model, noise=noise, wander=wander, bend=bend)
    known = so_far(readings.weight > 0, track) > 0
    mean = np.where(known, origin + choice.value[0], values)
    std, rate = (np.where(known, found, np.nan) for found in (choice.std, choice.rate[0]))
    return mean, std, rate, choice.outlier, noise


def _noise_of_events(values: np.ndarray, track: np.ndarray) -> np.ndarray:
    """Enough that no reading is a spike, where readings are mostly zero and keep returning to it."""
    if not (is_zero := values == 0).any():
        return np.zeros(len(values))
    has_returned = so_far(is_zero & ~np.roll(is_zero, 1) & ~starts(track), track) >= 2
    is_sparse = has_returned & (so_far(values < 0, track) == 0) & (causal.recent_median(values, track) == 0)
    largest = within(track, values, lambda value: value.rolling_max(2 * _MEMORY, min_samples=1))
    return is_sparse * largest / 4
