"""Where the receiver was worse than it said, by how it disagrees with the IMU."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from numpy.polynomial.polynomial import polyfit, polyval

from ...errors import ModelError
from .journey import Journey
from .rig import Rig
from .scores import BROKEN, CHANGE, logliks_of, recent_scores

DRIFTS = 3.0 ** np.arange(4)  # slow errors that are tried, in stated ones
CANDOUR = 1.75  # a receiver is as likely to understate its error by some factor as that factor to minus this power
_SCALES = np.geomspace(DRIFTS[0], DRIFTS[-1], 13)
_PRIOR = _SCALES**-CANDOUR / np.sum(_SCALES**-CANDOUR)
UNSEEN_DRIFT = math.sqrt(_PRIOR @ _SCALES**2)  # before any fix is judged
LULL = 30.0  # s for which a large slow error may happen to stand still, or pass for a wrong start
UNLIKELY = 2.0  # in log-likelihood, past which no greater drift is tried
PARTS = (slice(0, 2), slice(2, 3))  # of a fix: level and upward
MULTIPATHS = (0.0, 3.0, 9.0, 27.0, 81.0, 243.0)  # in stated errors


def with_drift(journey: Journey, rig: Rig, end: float) -> Rig:
    """With the root mean square of the slow errors that the fixes leave possible.

    A wheel's speed shows far more of them than the IMU alone, but it is heard only if it predicts the fixes better.
    """
    steps = journey.steps(rig.clock_offset, end)
    if not journey.route.is_sparse[steps.fixes].any():
        return rig
    t = steps.t
    witnesses = [rig.free(), *([replace(rig, shifts=tuple(t))] if rig.slip and journey.wheel else [])]
    runs = max((_drift_runs(journey, each, end) for each in witnesses), key=lambda x: x.sum(axis=2).max(axis=1).sum())
    tried = DRIFTS[: runs.shape[1]]
    logliks = polyval(np.log(_SCALES), polyfit(np.log(tried), runs.sum(axis=2).T, len(tried) - 1))
    logliks[:, tried[-1] < _SCALES - 1e-9] = -np.inf
    weights = np.exp(logliks - logliks.max(axis=1, keepdims=True)) * _PRIOR
    squares = weights @ _SCALES**2 / weights.sum(axis=1)
    squares += math.exp(-np.ptp(t) / LULL) * np.maximum(UNSEEN_DRIFT**2 - squares, 0.0)
    # One size that fits the most fixes would slight a bad spell, and multipath that never ends is no passing thing.
    sizes = DRIFTS[_leaders(runs, causal=False)]
    spells = np.mean(sizes**2, axis=1) * (np.ptp(sizes, axis=1) > 0)
    usual = np.zeros(2) if rig.multipath is None else np.median(rig.multipath[journey.route.t <= end], axis=0)
    level, upward = np.sqrt(np.max([squares, spells, usual**2], axis=0)).tolist()
    return replace(rig, drift_scales=(level if journey.known.fix_noise is None else 1.0, upward))


def _drift_runs(journey: Journey, rig: Rig, end: float) -> np.ndarray:
    """The log-likelihoods under as many `DRIFTS` as may matter."""
    runs = []
    for rung, scale in enumerate(DRIFTS):
        runs.append(_logliks(journey, replace(rig, drift_scales=(scale, scale)), end))
        totals = np.sum(runs, axis=2)
        has_led = (_leaders(np.stack(runs, axis=1), causal=False) == rung).any()
        if not has_led and (totals[-1] < totals.max(axis=0) - UNLIKELY).all():
            break
    return np.stack(runs, axis=1)


def with_multipath(journey: Journey, rig: Rig, end: float) -> Rig:
    """At each fix, the size under which those near it are predicted best.

    The filters do without the wheels, so that a slide is not blamed on the receiver. A size is tried only from when
    the one below it first led, so a good receiver costs two runs.
    """
    route, causal = journey.route, journey.causal
    rig = replace(rig, multipath=None, upsets=None)
    fixes = journey.steps(rig.clock_offset, end).fixes
    if not route.is_sparse[fixes].any():
        return rig
    runs = []
    is_open = np.ones((len(PARTS), 1), bool)
    for rung, size in enumerate(MULTIPATHS):
        trial = replace(rig.free(), multipath=np.full((len(route.t), 2), size))
        runs.append(np.where(is_open, _logliks(journey, trial, end), -np.inf))
        leaders = _leaders(np.stack(runs, axis=1), causal)
        has_led = np.maximum.accumulate(leaders == rung, axis=1)
        is_open = has_led if causal else has_led[:, -1:]
        if not is_open.any():
            break
    # With hindsight, a fault of the IMU has already raised the noise that was learnt for it.
    is_upset = np.maximum.accumulate(leaders.any(axis=0)) & causal
    if is_upset.any():
        is_upset &= _blames_the_imu(journey, rig, end, runs)
    latest = np.maximum(np.cumsum(route.is_sparse[fixes]) - 1, 0)
    sizes, upsets = np.zeros((len(route.t), 2)), np.zeros(len(route.t), bool)
    sizes[fixes], upsets[fixes] = np.take(MULTIPATHS, (leaders * ~is_upset).T[latest]), is_upset[latest]
    return replace(rig, multipath=sizes, upsets=upsets, is_seen_late=causal)


def _blames_the_imu(journey: Journey, rig: Rig, end: float, runs: list[np.ndarray]) -> np.ndarray:
    """Whether an IMU that is upset has lately predicted the fixes better than any of these `runs` with multipath."""
    trial = replace(rig.free(), upsets=np.ones(len(journey.route.t), bool))
    parts = np.stack([*runs, _logliks(journey, trial, end)], axis=1)
    scores = np.array([recent_scores(part, CHANGE, causal=True) for part in parts])
    return np.asarray(scores[:, -1].sum(axis=0) > scores[:, :-1].max(axis=1).sum(axis=0) + UNLIKELY)


def _logliks(journey: Journey, rig: Rig, end: float) -> np.ndarray:
    """Of one fix a second, level and upward. Those hardly bear on each other, so one run tries a size for both."""
    steps = journey.steps(rig.clock_offset, end)
    rows = steps.fix_rows[journey.route.is_sparse[steps.fixes]]
    try:
        surprises = journey.surprises(rig, end)["fix"]
    except ModelError:
        return np.full((len(PARTS), len(rows)), BROKEN)
    return np.array([logliks_of(surprises, part)[rows] for part in PARTS])


def _leaders(runs: np.ndarray, causal: bool) -> np.ndarray:
    """Of log-likelihoods (2, runs, N), the run that leads at each fix."""
    return np.array([recent_scores(part, CHANGE, causal).argmax(axis=0) for part in runs])
