"""The model of a GPS track: steady motion, seen through white noise, spikes and an error that drifts slowly."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .... import api
from ....tables.columns.times import usual_step
from .. import causal
from ..batch import Settings, bounds, so_far, starts
from ..robust import WeightedReadings, held, reweighted, screened
from . import geodesy
from .axis import ANY_SPEED, axis_model, reading_variance
from .fixes import leaps, relative_scatter, repeated, reported_quality, stale_repeats, stray_ends
from .nearby import local_agility, local_noise, time_alone, wary_in_gaps
from .receiver import SPARSE_SECONDS, USUAL_NOISE, Receiver, measure, usual_drift
from .stops import drift_shown, find_stops, lingering

# A smoother that believed in more drift would let it swallow corners, so the rest only widens the error bars.
_MOST_DRIFT_PER_NOISE, _MOST_WITH_FEW_FIXES, _UNSEEN_SHARE = 2.75, 2.0, 0.6
_HARD_MANOEUVRE = 4.0  # m/s in a second; what looks sharper is a jump in the fixes
_LONGEST_SPIKE = 30
_VERTICAL = 2.0  # with no satellite below it, a receiver is this much worse in height
_PASSES = 4
_CAUSAL_AGILITIES, _CAUSAL_MEMORY, _FIRST_FIXES = (2.5, 0.8, 0.25, 0.05), 10, 6


class Fixes(NamedTuple):
    """Rows on one clock, in seconds. `points` is Earth-centred (3, T) or heights (1, T), in metres; the rest is (T,).

    NaN is no fix, or no report of `accuracy` (m) or `hdop`.
    """

    t: np.ndarray
    track: np.ndarray
    points: np.ndarray
    accuracy: np.ndarray
    hdop: np.ndarray

    @property
    def is_height(self) -> bool:
        return len(self.points) == 1


@dataclass(frozen=True)
class Track:
    """`position` and `velocity` have the shape of the points, and `std` and `outlier` are (T,). Metres and m/s."""

    position: np.ndarray
    velocity: np.ndarray
    std: np.ndarray
    outlier: np.ndarray
    receiver: Receiver
    jumps: int = 0
    repeats: int = 0


class _Adapted(NamedTuple):
    """What the fixes show of the receiver and the motion. Arrays have a row for each fix."""

    receiver: Receiver
    weight: np.ndarray
    inputs: dict[str, np.ndarray]  # the model's
    drift: np.ndarray  # all of it, of which the model may be told only a part
    unbiased: np.ndarray


def smooth_fixes(fixes: Fixes, settings: Settings) -> Track:
    """Smooth tracks that each begin with a fix."""
    t, track = fixes.t, fixes.track
    rows = np.flatnonzero(~np.isnan(fixes.points[0]))
    readings = WeightedReadings(t[rows], fixes.points[:, rows], np.ones(len(rows)), track[rows])
    stale = stale_repeats(readings, settings.causal)
    readings, rows = _without(stale, readings, rows)
    estimate = _followed if settings.causal else _with_hindsight
    return replace(estimate(readings, fixes, rows, settings), repeats=int(stale.sum()))


def _without(dropped: np.ndarray, readings: WeightedReadings, rows: np.ndarray) -> tuple[WeightedReadings, np.ndarray]:
    """Most logs drop nothing, and are spared a copy."""
    return (readings.take(~dropped), rows[~dropped]) if dropped.any() else (readings, rows)


def _quality(fixes: Fixes, rows: np.ndarray, settings: Settings) -> tuple[np.ndarray, np.ndarray]:
    """For these rows, a factor on the noise, and the bias."""
    accuracy, bias = reported_quality(fixes.accuracy[rows], fixes.hdop[rows], fixes.track[rows], settings.causal)
    return accuracy, bias * (_VERTICAL if fixes.is_height else 1.0)


def _widened(variance: np.ndarray, bias: np.ndarray, unseen: np.ndarray, settings: Settings) -> np.ndarray:
    """The standard deviation, with the errors that the model leaves out, unless the user's `drift` stands for them."""
    return np.sqrt(variance + (bias**2 + unseen) if settings.drift is None else variance)


def _with_hindsight(readings: WeightedReadings, fixes: Fixes, rows: np.ndarray, settings: Settings) -> Track:
    """Each row from all the fixes. `readings` are those at `rows`."""
    stray = np.zeros(len(fixes.t), bool)
    stray[rows] = stray_ends(readings)
    readings, rows = _without(stray[rows], readings, rows)
    accuracy, bias = _quality(fixes, rows, settings)

    # Weights and figures are found on a flat map, which is a third less work; the track itself is not.
    middles = np.add(*bounds(readings.track)) // 2
    flat = readings.y if fixes.is_height else geodesy.flattened(readings.y, middles)
    receiver, weight, inputs, drift, unbiased = _adapted(readings._replace(y=flat), accuracy, settings)
    is_reported = np.fmax(fixes.accuracy, fixes.hdop)[rows] > 0
    bias[unbiased & ~is_reported] = 0.0
    before = held(rows, len(fixes.t))
    unseen = np.maximum(_UNSEEN_SHARE * (drift**2 - inputs["drift"] ** 2), 0.0)[before]
    jumps = int(np.count_nonzero(inputs["jump"]))

    readings, inputs = readings._replace(weight=weight).among(fixes.t, fixes.track, rows, **inputs)
    if settings.diffusion is None:
        inputs["agility"] = wary_in_gaps(readings, inputs["agility"])
    position, velocity, _, cov = _smoothed(readings, inputs)
    variance = np.maximum(cov[:, 0, 0], lingering(readings, inputs["parked"], drift[before]) - unseen)
    std = _widened(variance, bias[before], unseen, settings)
    return Track(position, velocity, std, readings.outlier | stray, receiver, jumps)


def _measured(
    readings: WeightedReadings, jump: np.ndarray, scale: np.ndarray, accuracy: np.ndarray, settings: Settings
) -> Receiver:
    # A pinned position would pass for a perfect receiver, and a window across a jump for a wild one.
    usable = np.flatnonzero((readings.weight > 0) & ~repeated(readings))
    stretch = np.cumsum(starts(readings.track) | (np.roll(jump, 1) > 0))
    sample = readings._replace(track=stretch).take(usable)
    return measure(sample._replace(y=sample.y / scale[usable]), accuracy[usable], settings)


def _adapted(readings: WeightedReadings, accuracy: np.ndarray, settings: Settings) -> _Adapted:
    """Smooth several times, and after each revise the agility, the noise and the weights along the track."""
    readings = screened(readings, _LONGEST_SPIKE, acceleration=_HARD_MANOEUVRE)
    readings, jump = leaps(readings)
    count, step = len(jump), usual_step(readings.t, readings.track)
    scale = relative_scatter(readings) if settings.noise is None else np.ones(count)
    receiver = _measured(readings, jump, scale, accuracy, settings)
    base = receiver.agility if settings.diffusion is None else settings.diffusion**0.5
    drift = np.full(count, receiver.drift)
    if settings.drift is None:
        most = _MOST_DRIFT_PER_NOISE if step < SPARSE_SECONDS / 2 else _MOST_WITH_FEW_FIXES
        drift = scale * min(receiver.drift, max(most * receiver.noise, 2 * USUAL_NOISE))

    stated = receiver.noise * scale * accuracy
    typical, local = np.full(count, base), np.ones(count)
    inputs = {"agility": typical, "jump": jump, "parked": np.zeros(count), "noise": stated, "drift": drift}
    for done in range(_PASSES):
        settings.progress((done + 1) / (_PASSES + 2))
        position, velocity, error, cov = _smoothed(readings, inputs)
        noise = inputs["noise"] ** 2
        if settings.diffusion is None:
            with_fix = cov[:, 0, 0] + drift * cov[:, 0, 2]
            say = np.maximum(readings.weight * with_fix / noise, 0.0)
            typical, agility = local_agility(readings, velocity, say, typical, inputs["agility"])
            inputs["agility"] = np.clip(agility, 0.003, max(base, _HARD_MANOEUVRE))
        if done:  # a manoeuvre gets the chance to raise the agility before it is taken for spikes or for noise
            fitted, variance = position + drift * error, reading_variance(cov, drift)
            if settings.noise is None and step <= SPARSE_SECONDS:
                local = local_noise(readings, fitted, variance / noise, stated**2)
            leeway = typical * time_alone(readings) ** 2 / 2
            readings = reweighted(readings, fitted, variance, noise, leeway)
            inputs["noise"] = stated * local
        motion = velocity.copy(), cov[:, 1, 1].copy()
        del position, velocity, error, cov  # or two passes would be in memory at once

    receiver = receiver._replace(agility=float(np.sqrt(np.mean(inputs["agility"] ** 2))))
    whole = scale * local * receiver.drift if settings.drift is None else drift
    adapted = _Adapted(receiver, readings.weight, inputs, whole, np.zeros(count, bool))
    return _with_stops(adapted, readings, motion, settings) if readings.axes == 2 else adapted


def _with_stops(
    adapted: _Adapted, readings: WeightedReadings, motion: tuple[np.ndarray, np.ndarray], settings: Settings
) -> _Adapted:
    """Find the stops, given the velocity and its variance, and then what the fixes leave of the drift."""
    receiver, weight, inputs, whole, _ = adapted
    drift_scale = np.ones(len(whole))
    if settings.diffusion is None:
        parked, drift_scale = find_stops(readings, inputs | {"drift": whole}, *motion)
        inputs = inputs | {"parked": parked}
    if settings.drift is not None:
        return adapted._replace(inputs=inputs)
    whole = drift_scale * whole
    shown, unbiased = drift_shown(readings, inputs | {"drift": whole})
    receiver = receiver._replace(drift=receiver.drift * float(np.median(shown / whole)))
    return _Adapted(
        receiver, weight, inputs | {"drift": drift_scale * inputs["drift"] * shown / whole}, shown, unbiased
    )


def _followed(readings: WeightedReadings, fixes: Fixes, rows: np.ndarray, settings: Settings) -> Track:
    """Each row from the fixes up to it. `readings` are those at `rows`."""
    accuracy, bias = _quality(fixes, rows, settings)
    before = held(rows, len(fixes.t))
    noise = np.full(len(rows), settings.noise or USUAL_NOISE)
    if settings.noise is None:
        # Between sparse fixes a corner looks like noise, and to smooth it away is the worse mistake.
        most = np.where(np.diff(readings.t, prepend=0.0) > SPARSE_SECONDS / 2, USUAL_NOISE, np.inf)
        most = np.minimum(most, USUAL_NOISE * so_far(readings.weight > 0, readings.track))  # a few fixes prove little
        recent = np.maximum(*(causal.recent_noise(readings, window) for window in (15, 60)))  # quick to rise
        noise = np.clip(np.nan_to_num(recent, nan=USUAL_NOISE), 0.05, most)
    drift = usual_drift(noise) if settings.drift is None else np.full(len(rows), settings.drift)
    readings, inputs = readings.among(fixes.t, fixes.track, rows, noise=noise * accuracy, drift=drift, jump=0 * noise)
    choice = causal.Choice(readings, inputs["noise"], _CAUSAL_MEMORY, reads=(1.0, 0.0, inputs["drift"]))
    agilities = _CAUSAL_AGILITIES if settings.diffusion is None else (settings.diffusion**0.5,)
    waited = np.append(fixes.t[1:], fixes.t[-1]) - fixes.t[rows][before]
    least = np.where((waited > 5) & (settings.diffusion is None), _CAUSAL_AGILITIES[1], 0.0)
    # Until a few fixes agree, any of them may be a spike, so the track follows each and commits to none.
    least[so_far(readings.weight > 0, readings.track) < _FIRST_FIXES] = ANY_SPEED / 5
    for done, agility in enumerate(agilities):
        settings.progress(done / len(agilities))
        choice.offer(axis_model(), agility=np.maximum(agility, least), parked=np.zeros(len(least)), **inputs)
    std = _widened(choice.std**2, bias[before], _UNSEEN_SHARE * inputs["drift"] ** 2, settings)
    receiver = Receiver(float(np.median(noise)), float(np.median(drift)), np.nan)
    return Track(choice.value, choice.rate, std, choice.outlier, receiver)


def _smoothed(readings: WeightedReadings, inputs: dict[str, np.ndarray]) -> tuple[np.ndarray, ...]:
    """The position, velocity and drift, each (S, T), and the covariance (T, 3, 3) that the axes share."""
    model, mean = axis_model(), np.empty((3, *readings.y.shape))
    for axis in range(1, len(readings.y)):  # one at a time, in a third of the memory
        mean[:, axis] = readings.run(api.smooth, model, axis, **inputs).mean.T
    path = readings.run(api.smooth, model, 0, **inputs)
    mean[:, 0] = path.mean.T
    return *mean, path.cov
