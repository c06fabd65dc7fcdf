"""A column in a causal run: each row from whichever of several levels, trends and seasons predicts best of late."""

from collections.abc import Sequence

import numpy as np

from ...model.gaussian import Gaussian
from ...model.model import Model
from . import causal
from .batch import Settings, so_far, starts, within
from .robust import WeightedReadings, held
from .structure import SeriesPrior, Waves, first_state, moved

# The wander of a level, or the bend of a trend, in a usual step, over the noise.
_WANDERS, _BENDS = (0.02, 0.1, 0.4, 2.0), (0.001, 0.01, 0.1, 1.0)
_MEMORY, _VAGUE = 100, 1e20
_LONGEST_SEASON, _MOST_WAVES = 25, 6  # the first in rows
_LAG_ROWS, _LAG_SIGMAS = (1, 3, 7), 2.0
_FIRST_SWAY, _SWAY = 10.0, 0.02  # of a wave over the noise: when that is first known, and in each usual step


def followed(
    t: np.ndarray, track: np.ndarray, values: np.ndarray, first_tick: float, cycles: Sequence[float], settings: Settings
) -> tuple[np.ndarray, ...]:
    """Each row's mean, std, rate, whether it is an outlier, and its noise.

    The first two readings of a track pass through, as they say nothing of noise. `cycles` are the calendar's
    periods, in steps of `first_tick`.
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
    before = held(seen, len(t))
    zeros = np.zeros(len(t))
    noise, tick = noise[before], tick[before]

    def move(x: np.ndarray, dt: float, wander: float, bend: float, fresh: float) -> Gaussian:
        return moved(x, dt, fresh, start, wander * wander * dt, bend)

    options = [(share * noise / tick**0.5, zeros) for share in _WANDERS]
    options += [(zeros, share * noise / tick**1.5) for share in _BENDS]
    options = options if settings.diffusion is None else [(zeros + settings.diffusion**0.5, zeros)]
    choice = causal.Choice(readings, noise, _MEMORY, reads=(1.0, 0.0))
    for done, (wander, bend) in enumerate(options):
        settings.progress(done / len(options))
        start = SeriesPrior(_VAGUE, _VAGUE if bend.any() else 0.0)
        model = Model(first_state(start), move, _sensor)
        choice.offer(model, noise=noise, wander=wander, bend=bend)
    count = so_far(readings.weight > 0, track)
    is_first = (count == 1) & (readings.weight > 0)
    sway = np.where(is_first, _FIRST_SWAY, _SWAY) / tick**0.5
    for period in (x for x in cycles if x <= _LONGEST_SEASON and settings.diffusion is None):
        harmonics = np.arange(1, min(int(period / 2 + 0.25), _MOST_WAVES) + 1)
        model = _seasonal(tuple((2 * np.pi * harmonics / (period * first_tick)).tolist()))
        for share in _WANDERS[1:3]:
            choice.offer(model, noise=noise, wander=share * noise / tick**0.5, sway=sway)
    known = count > 0
    mean = np.where(known, origin + choice.value[0], values)
    lag = _possible_lag((values - mean)[seen], noise[seen], track[seen])[before]
    std, rate = (np.where(known, found, np.nan) for found in (np.hypot(choice.std, lag), choice.rate[0]))
    return mean, std, rate, choice.outlier, noise


def _possible_lag(residuals: np.ndarray, noise: np.ndarray, track: np.ndarray) -> np.ndarray:
    """The error to allow where the last readings lie further to one side than noise would put them.

    Until more come, that is as likely a step that the filter has yet to follow as a run of spikes.
    """
    excess = np.zeros(len(residuals))
    for rows in _LAG_ROWS:
        by_chance = _LAG_SIGMAS**2 * noise**2 * min(np.pi / 2 / rows, 1.0)  # of a median
        excess = np.fmax(excess, causal.recent_median(residuals, track, rows) ** 2 - by_chance)
    return np.sqrt(excess / 2)


def _sensor(x: np.ndarray, noise: float, doubt: float) -> Gaussian:
    return Gaussian(x[0], var=noise * noise * doubt)


def _seasonal(speeds: tuple[float, ...]) -> Model:
    """A level with waves. They start at nothing, as their size is unknown until the noise is."""
    start = SeriesPrior(_VAGUE, 0.0)

    def move(x: np.ndarray, dt: float, noise: float, wander: float, sway: float, fresh: float) -> Gaussian:
        waves = Waves((), speeds, ((1 - fresh) * noise,) * len(speeds))
        return moved(x, dt, fresh, start, wander * wander * dt, 0.0, waves, sway)

    return Model(Gaussian(np.zeros(2 + 2 * len(speeds)), std=[_VAGUE] + [0.0] * (1 + 2 * len(speeds))), move, _sensor)


def _noise_of_events(values: np.ndarray, track: np.ndarray) -> np.ndarray:
    """Enough that no reading is a spike, where readings are mostly zero and keep returning to it."""
    if not (is_zero := values == 0).any():
        return np.zeros(len(values))
    has_returned = so_far(is_zero & ~np.roll(is_zero, 1) & ~starts(track), track) >= 2
    is_sparse = has_returned & (so_far(values < 0, track) == 0) & (causal.recent_median(values, track) == 0)
    largest = within(track, values, lambda value: value.rolling_max(2 * _MEMORY, min_samples=1))
    return is_sparse * largest / 4
