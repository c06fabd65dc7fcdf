"""Each row from the fixes up to it. The filter weighs rest, cruise and manoeuvre, and reads fixes as Student's t."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from .... import api
from ....model.gaussian import Gaussian
from ....model.model import Model
from ....model.student import StudentT
from ....model.switching import Switching
from ...shifts import ahead
from ..batch import Settings, bounds, so_far, starts
from ..robust import OUTLIER, WeightedReadings
from .leaps import Leaps, find_leaps
from .model import (
    ANY_SPEED,
    FEWEST_FIXES,
    NEARBY_FIXES,
    ORDINARY,
    REFLECTION,
    TAIL,
    Shocks,
    TrackEstimate,
    moved,
    squared,
)
from .receiver import Quality, in_epochs
from .shrinkage import share_by_stein, share_in_hindsight

_CRUISE = 0.3  # m/s in a second
_STAY = 0.99  # the chance that a kind of motion lasts until the next fix
_VAGUE_SPEED = 15.0  # m/s of error, with which a speed says nothing


class _Beliefs(NamedTuple):
    """The filter's, at each fix. Means are (axes, T), and variances (T,) along an axis."""

    position: np.ndarray
    velocity: np.ndarray
    drift: np.ndarray
    position_variance: np.ndarray
    velocity_variance: np.ndarray
    gain: np.ndarray  # the share of the fix that went into the position


def follow(
    readings: WeightedReadings, quality: Quality, t: np.ndarray, latest: np.ndarray, settings: Settings
) -> TrackEstimate:
    """The estimates at the times `t`, each of which comes at or after the fix `latest`."""
    count = len(readings.t)
    noise = quality.noise
    drift = quality.scatter if settings.drift is None else np.full(count, settings.drift)
    leaps = find_leaps(in_epochs(readings), noise)
    beliefs = _filtered(readings, noise, drift, leaps, settings)
    position, variance = beliefs.position, beliefs.position_variance
    missed = squared(readings.y - position - beliefs.drift)
    is_doubted = ~leaps.is_spike & (missed > (OUTLIER * noise) ** 2)
    outlier = leaps.is_spike | is_doubted
    if settings.drift is None:
        # Whatever the filter's doubt, a track that keeps near an ordinary fix is no worse than that fix.
        is_ordinary = ~(outlier | leaps.is_wild) & (quality.coarseness == 0)
        variance = np.where(is_ordinary, np.minimum(variance, noise**2), variance)
        share, position = _shrunk(readings, quality, beliefs, leaps)
        outlier &= share > 1 / 2  # a fix that mostly stands was not left out
    variance = variance + is_doubted * missed / readings.axes  # it may yet prove right

    age = t - readings.t[latest]
    unwatched = (settings.diffusion or ORDINARY**2) * age**3 / 3
    spread = (np.sqrt(variance[latest]) + age * np.sqrt(beliefs.velocity_variance[latest])) ** 2 + unwatched
    none = np.zeros(count)
    shocks = Shocks(noise, drift, np.full(count, np.nan), none, none)
    velocity = _shown(beliefs.velocity, beliefs.velocity_variance, readings, noise)[:, latest]
    return TrackEstimate(position[:, latest] + np.nan_to_num(velocity) * age, velocity, spread, outlier, shocks)


def _filtered(
    readings: WeightedReadings, noise: np.ndarray, drift: np.ndarray, leaps: Leaps, settings: Settings
) -> _Beliefs:
    axes, count = readings.y.shape
    first = bounds(readings.track)[0]
    inputs = {"noise": noise, "drift": ahead(drift), "jump": leaps.jump, "manoeuvre": leaps.manoeuvre}
    inputs["earlier"] = 1.0 * (np.arange(count) - first)
    model = _model(axes, settings.diffusion)

    origin = readings.y[:, first]
    y = np.where(leaps.is_spike, np.nan, readings.y - origin).T
    mean = np.empty((count, 3 * axes))
    place, pace, pull = np.empty((3, count))
    done = 0
    for rows, is_own in _side_by_side(readings.track):
        given = {name: values[rows] for name, values in inputs.items()}
        path = api.filter(model, np.where(is_own[..., None], y[rows], np.nan), readings.t[rows], inputs=given)
        mean[rows[is_own]] = path.mean[is_own]
        cov = np.einsum("stiaja->ijast", path.cov.reshape(*rows.shape, 3, axes, 3, axes))
        place[rows[is_own]], pace[rows[is_own]] = (cov[k, k].max(axis=0)[is_own] for k in (0, 1))
        pull[rows[is_own]] = (cov[0, 0] + cov[0, 2]).mean(axis=0)[is_own]
        del path, cov
        done += int(is_own.sum())
        settings.progress(done / count)
    position, velocity, error = mean.T.reshape(3, axes, count)
    return _Beliefs(position + origin, velocity, error, place, pace, np.clip(pull / noise**2, 0, 1))


def _shrunk(
    readings: WeightedReadings, quality: Quality, beliefs: _Beliefs, leaps: Leaps
) -> tuple[np.ndarray, np.ndarray]:
    """The share of the filter's correction that each fix gets, as far as earlier ones have helped, and the position."""
    is_fair = ~leaps.is_spike & (quality.coarseness < quality.scatter)
    is_tame = is_fair & ~leaps.is_wild
    correction = beliefs.position + beliefs.drift * is_tame - readings.y
    # Scatter that does not zigzag is corners, and there is nothing in it to remove.
    removed = np.minimum(quality.scatter**2, 2 * quality.zigzag) * (1 - beliefs.gain)
    share = np.minimum(
        np.where(is_tame, share_by_stein(readings, correction * is_tame, removed * is_tame), 1.0),
        share_in_hindsight(readings, correction * is_fair, quality.scatter),
    )
    share[~is_fair] = 1.0
    return share, readings.y + share * correction


def _shown(velocity: np.ndarray, variance: np.ndarray, readings: WeightedReadings, noise: np.ndarray) -> np.ndarray:
    """Until the filter first knows the velocity, that of the last two fixes, or NaN if they came too close to tell."""
    rows = np.flatnonzero(so_far(variance < _VAGUE_SPEED**2, readings.track) == 0)
    rows = rows[rows - bounds(readings.track)[0][rows] < NEARBY_FIXES]
    waits = np.where(starts(readings.track)[rows], 0.0, readings.t[rows] - readings.t[rows - 1])
    waits[np.hypot(noise[rows], noise[rows - 1]) >= _VAGUE_SPEED * waits] = np.nan
    shown = velocity.copy()
    shown[:, rows] = (readings.y[:, rows] - readings.y[:, rows - 1]) / waits
    return shown


def _model(axes: int, diffusion: float | None) -> Model:
    """All the axes at once, since a wild fix or a manoeuvre is one for them all."""

    def mode(agility: float = 0.0, parked: float = 0.0, turns: float = 0.0) -> Callable[..., Gaussian]:
        def move(state: np.ndarray, dt: float, drift: float, jump: float, earlier: float, manoeuvre: float) -> Gaussian:
            creep = parked * _CRUISE**2 * dt**3 / 3  # between sparse fixes, nothing is known to hold still
            # Until a few fixes agree, any of them may be a spike, so the track commits to no velocity, nor to rest.
            push = agility + turns * manoeuvre + (earlier < FEWEST_FIXES - 1) * ANY_SPEED
            return moved(state, dt, push, drift, jump + creep, parked * (earlier > FEWEST_FIXES), 0.0)

        return move

    def receive(state: np.ndarray, noise: float) -> StudentT:
        return StudentT(state[:axes] + state[2 * axes :], scale=noise, df=TAIL)

    prior = Gaussian(np.zeros(3 * axes), std=np.repeat([REFLECTION, ANY_SPEED, 0.0], axes))
    if diffusion is not None:
        return Model(prior, mode(diffusion**0.5), receive)
    modes = [mode(parked=1.0), mode(_CRUISE), mode(turns=1.0)]
    return Model(prior, Switching(modes, _STAY * np.eye(len(modes)) + (1 - _STAY) / len(modes)), receive)


def _side_by_side(track: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The rows (S, T) of tracks of like length, padded with their last, and which of them are no padding."""
    first = np.flatnonzero(starts(track))
    sizes = np.diff(first, append=len(track))
    octaves = np.log2(sizes).astype(int)
    for octave in np.unique(octaves):
        begin, size = first[octaves == octave, None], sizes[octaves == octave, None]
        steps = np.arange(size.max())
        yield begin + np.minimum(steps, size - 1), steps < size
