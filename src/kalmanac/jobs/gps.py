"""The model of a GPS track: steady motion, seen through white noise, spikes and an error that drifts slowly."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

import kalmanac as km
from kalmanac.jobs import causal, geodesy
from kalmanac.jobs.axis import ANY_SPEED, axis_model, reading_variance
from kalmanac.jobs.batch import Settings, bounds, so_far, starts, usual_step
from kalmanac.jobs.fixes import leaps, relative_scatter, repeated, reported_quality, stale_repeats, stray_ends
from kalmanac.jobs.nearby import local_agility, local_noise, time_alone, wary_in_gaps
from kalmanac.jobs.receiver import SPARSE_SECONDS, USUAL_NOISE, Receiver, measure, usual_drift
from kalmanac.jobs.robust import Readings, held, reweighted, screened
from kalmanac.jobs.stops import drift_shown, find_stops, lingering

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


@dataclass(frozen=True)
class Track:
    """`position` and `velocity` have the shape of the points, and `std` and `outlier` are (T,). Metres and m/s."""

    position: np.ndarray
    velocity: np.ndarray
    std: np.ndarray
    outlier: np.ndarray
    repeats: int
    jumps: int
    receiver: Receiver


def smooth_fixes(fixes: Fixes, settings: Settings) -> Track:
    """Smooth tracks that each begin with a fix."""
    t, track = fixes.t, fixes.track
    rows = np.flatnonzero(~np.isnan(fixes.points[0]))
    readings = Readings(t[rows], fixes.points[:, rows], np.ones(len(rows)), track[rows])
    stale = stale_repeats(readings, settings.causal)
    stray = np.zeros(len(t), bool)
    readings, rows = readings.take(~stale), rows[~stale]
    if not settings.causal:
        stray[rows] = stray_ends(readings)
        readings, rows = readings.take(~stray[rows]), rows[~stray[rows]]
    accuracy, bias = reported_quality(fixes.accuracy[rows], fixes.hdop[rows], readings.track, settings.causal)
    before, is_height = held(rows, len(t)), len(fixes.points) == 1
    bias = bias * (_VERTICAL if is_height else 1.0)
    if settings.causal:
        receiver, choice = _followed(readings, fixes, rows, accuracy, settings)
        position, velocity, variance, outlier, jumps = choice.value, choice.rate, choice.std**2, choice.outlier, 0
        unseen = _UNSEEN_SHARE * choice.reads[:, 2] ** 2
    else:
        # Weights and figures are found on a flat map, which is a third less work; the track itself is not.
        middles = np.add(*bounds(readings.track)) // 2
        flat = readings if is_height else readings._replace(y=geodesy.flattened(readings.y, middles))
        receiver, weight, inputs, drift, unbiased = _adapted(flat, accuracy, settings)
        bias[unbiased & ~(np.fmax(fixes.accuracy, fixes.hdop)[rows] > 0)] = 0.0
        unseen = np.maximum(_UNSEEN_SHARE * (drift**2 - inputs["drift"] ** 2), 0.0)[before]
        jumps = int(np.count_nonzero(inputs["jump"]))
        readings, inputs = readings._replace(weight=weight).among(t, track, rows, **inputs)
        if settings.diffusion is None:
            inputs["agility"] = wary_in_gaps(readings, inputs["agility"])
        position, velocity, _, cov = _smoothed(readings, inputs)
        variance, outlier = cov[:, 0, 0], readings.outlier | stray
        variance = np.maximum(variance, lingering(readings, inputs["parked"], drift[before]) - unseen)
    std = np.sqrt(variance + (bias[before] ** 2 + unseen if settings.drift is None else 0.0))
    return Track(position, velocity, std, outlier, int(stale.sum()), jumps, receiver)


def _adapted(
    readings: Readings, accuracy: np.ndarray, settings: Settings
) -> tuple[Receiver, np.ndarray, dict[str, np.ndarray], np.ndarray, np.ndarray]:
    """The receiver's figures, each fix's weight, the model's inputs, the local drift and the rows with no bias."""
    readings = screened(readings, _LONGEST_SPIKE, acceleration=_HARD_MANOEUVRE)
    readings, jump = leaps(readings)
    # A pinned position would pass for a perfect receiver, and a window across a jump for a wild one.
    usable = np.flatnonzero((readings.weight > 0) & ~repeated(readings))
    scale = relative_scatter(readings) if settings.noise is None else np.ones(len(jump))
    sample = readings._replace(track=np.cumsum(starts(readings.track) | (np.roll(jump, 1) > 0))).take(usable)
    receiver = measure(sample._replace(y=sample.y / scale[usable]), accuracy[usable], settings)
    base = receiver.agility if settings.diffusion is None else settings.diffusion**0.5
    typical, local = np.full(len(jump), base), np.ones(len(jump))
    step, drift = usual_step(readings.t, readings.track), np.full(len(jump), receiver.drift)
    if settings.drift is None:
        most = _MOST_DRIFT_PER_NOISE if step < SPARSE_SECONDS / 2 else _MOST_WITH_FEW_FIXES
        drift = scale * min(receiver.drift, max(most * receiver.noise, 2 * USUAL_NOISE))
    stated = receiver.noise * scale * accuracy
    inputs = {"agility": typical, "jump": jump, "parked": np.zeros(len(jump)), "noise": stated, "drift": drift}
    for done in range(_PASSES):
        settings.progress((done + 1) / (_PASSES + 2))
        position, velocity, error, cov = _smoothed(readings, inputs)
        noise = inputs["noise"] ** 2
        with_fix = cov[:, 0, 0] + drift * cov[:, 0, 2]
        if settings.diffusion is None:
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
    whole, unbiased = scale * local * receiver.drift if settings.drift is None else drift, np.zeros(len(jump), bool)
    if readings.axes == 2 and settings.diffusion is None:
        inputs["parked"], stirred = find_stops(readings, inputs | {"drift": whole}, *motion)
        if settings.drift is None:
            whole, drift = stirred * whole, stirred * drift
    if readings.axes == 2 and settings.drift is None:
        shown, unbiased = drift_shown(readings, inputs | {"drift": whole})
        inputs["drift"] = drift * shown / whole
        receiver, whole = receiver._replace(drift=receiver.drift * float(np.median(shown / whole))), shown
    receiver = receiver._replace(agility=float(np.sqrt(np.mean(inputs["agility"] ** 2))))
    return receiver, readings.weight, inputs, whole, unbiased


def _followed(
    readings: Readings, fixes: Fixes, rows: np.ndarray, accuracy: np.ndarray, settings: Settings
) -> tuple[Receiver, causal.Choice]:
    """Each row from the fixes up to it."""
    noise = np.full(len(rows), settings.noise or USUAL_NOISE)
    if settings.noise is None:
        # Between sparse fixes a corner looks like noise, and to smooth it away is the worse mistake.
        most = np.where(np.diff(readings.t, prepend=0.0) > SPARSE_SECONDS / 2, USUAL_NOISE, np.inf)
        most = np.minimum(most, USUAL_NOISE * so_far(readings.weight > 0, readings.track))  # a few fixes prove little
        recent = np.maximum(*(causal.recent_noise(readings, rows) for rows in (15, 60)))  # quick to rise
        noise = np.clip(np.nan_to_num(recent, nan=USUAL_NOISE), 0.05, most)
    drift = usual_drift(noise) if settings.drift is None else np.full(len(rows), settings.drift)
    readings, inputs = readings.among(fixes.t, fixes.track, rows, noise=noise * accuracy, drift=drift, jump=0 * noise)
    choice = causal.Choice(readings, inputs["noise"], _CAUSAL_MEMORY, reads=(1.0, 0.0, inputs["drift"]))
    agilities = _CAUSAL_AGILITIES if settings.diffusion is None else (settings.diffusion**0.5,)
    waited = np.append(fixes.t[1:], fixes.t[-1]) - fixes.t[rows][held(rows, len(fixes.t))]
    least = np.where((waited > 5) & (settings.diffusion is None), _CAUSAL_AGILITIES[1], 0.0)
    # Until a few fixes agree, any of them may be a spike, so the track follows each and commits to none.
    least[so_far(readings.weight > 0, readings.track) < _FIRST_FIXES] = ANY_SPEED / 5
    for done, agility in enumerate(agilities):
        settings.progress(done / len(agilities))
        choice.offer(axis_model(), agility=np.maximum(agility, least), parked=np.zeros(len(least)), **inputs)
    return Receiver(float(np.median(noise)), float(np.median(drift)), np.nan), choice


def _smoothed(readings: Readings, inputs: dict[str, np.ndarray]) -> tuple[np.ndarray, ...]:
    """The position, velocity and drift, each (S, T), and the covariance (T, 3, 3) that the axes share."""
    model, mean = axis_model(), np.empty((3, *readings.y.shape))
    for axis in range(1, len(readings.y)):  # one at a time, in a third of the memory
        mean[:, axis] = readings.run(km.smooth, model, axis, **inputs).mean.T
    path = readings.run(km.smooth, model, 0, **inputs)
    mean[:, 0] = path.mean.T
    return *mean, path.cov
