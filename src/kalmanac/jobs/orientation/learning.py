"""Two runs of the model. The first shows how the body sways and how the field is disturbed, and the second knows it."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ... import api
from ...methods.extended import Extended
from ...model.earth import STANDARD_GRAVITY as GRAVITY
from ...model.model import Model
from ...run.trajectory import Trajectory
from ..shifts import ahead
from . import model
from .gyro import UNKNOWN
from .steps import QUICK_STEP, STEP, Steps

MEMORY = 2.0  # s that count as recent
PULLING_AWAY = 3.0  # m/s/√s by which a body that has not yet been seen at rest may be changing its speed
PULLING_TIME = 8.0  # s for which that may go on
TILTED = 0.4  # rad, past which gravity shows the bias about the axis that was vertical
FIRST_OFFSET = 0.06  # what an ordinary calibration of a magnetometer leaves
RAW_IRON = 0.3  # the offset of one that was never calibrated
IRON = 0.12  # past which it is taken to be such a one
ADOPTION_TIME = 250.0  # s in which the Earth's field may wander by as much as the readings stray from it
HINDSIGHT = 0.3  # the share of that which is left once the whole recording has shown the field
CALIBRATED_BIASES = (0.002, 0.01)  # rad/s that a good calibration leaves, and a rough one
CALIBRATED_SCALES = (0.001,)
RAW_ODDS = 0.1  # that a gyro had no calibration, against each of those
STRETCH = 4000  # steps that are estimated at a time, so that a day's log fits in memory
FORESIGHT = 500  # steps past its stretch that the smoother sees
BIAS, SCALE = slice(6, 9), slice(9, 12)  # in a belief's covariance
_KEPT = np.r_[:9, 19, 23, 27]  # the states that it is of
_ONE_PASS = Extended(iterations=1)  # the model is nearly linear, and weighs its readings itself


class StepBeliefs(NamedTuple):
    """Of each step's mean."""

    gravity: np.ndarray
    earth: np.ndarray
    calibration: np.ndarray  # (N, 12) the gyro's bias and gain
    cov: np.ndarray  # (N, 12, 12) of gravity, the field, the bias and the gain's diagonal
    stray: np.ndarray  # (N,) the variance of the field's recent misfit


def estimate(steps: Steps, is_still: np.ndarray, first_force: np.ndarray, causal: bool) -> StepBeliefs:
    t = steps.mean.time
    has_field = ~np.isnan(steps.field[:, 0])
    strengths = np.linalg.norm(steps.field[has_field], axis=1) if has_field.any() else np.ones(1)
    unit = (strengths[0] if causal else np.median(strengths)) or 1.0
    steps = steps._replace(field=steps.field / unit)
    readings = {
        "pace": np.zeros((len(t), 3)),
        "mag": steps.field,
        "rest": np.where(is_still[:, None], steps.rate, np.nan),
    }
    inputs = _measured(steps, is_still) | dict.fromkeys(["sway", "distortion", "earth_walk"], np.zeros(len(t)))
    gravity = first_force if first_force.any() else np.array([0, 0, GRAVITY])
    start = (gravity, inputs["field"][has_field.argmax()])
    up = gravity / np.linalg.norm(gravity)
    is_held = ~np.maximum.accumulate((has_field | is_still | _is_tilted(steps, up)) & (t > 0))
    inputs["release"] = np.outer(is_held & ~ahead(is_held), up)

    runs = _stretches(api.filter, model.model(*start, np.zeros(3), FIRST_OFFSET, RAW_IRON), readings, t, inputs)
    first, spread = map(_named, np.concatenate([[path.mean[own], path.std[own]] for path, own in runs], axis=1))
    levels, stray, offset_std = _levels(steps, first, causal)
    bias = up * (0.0 if causal or is_held[-1] else first.bias[-1] @ up)

    has_iron = _has_iron(first, spread, causal)
    mean, cov = np.empty((len(t), 31)), np.empty((len(t), len(_KEPT), len(_KEPT)))
    for iron_std, chosen in ((0.0, ~has_iron), (RAW_IRON, has_iron)):
        if chosen.any():
            imu = model.model(*start, bias, offset_std, iron_std)
            runs = _stretches(api.filter if causal else api.smooth, imu, readings, t, inputs | levels)
            parts = [(path.mean[own], path.cov[own, _KEPT[:, None], _KEPT]) for path, own in runs]
            mean[chosen], cov[chosen] = (np.concatenate(each)[chosen] for each in zip(*parts, strict=True))

    kept = mean[:, _KEPT]
    _calibrated(kept, cov, BIAS, model.RAW_BIAS, CALIBRATED_BIASES)
    _calibrated(kept, cov, SCALE, model.RAW_SCALE, CALIBRATED_SCALES)
    mean[:, _KEPT] = kept
    # A bias that nothing has shown may be as large as those about the other axes.
    unseen = is_held * (causal or is_held[-1]) * np.sum(kept[:, BIAS] ** 2, axis=1) / 2
    cov[:, BIAS, BIAS] += unseen[:, None, None] * np.outer(up, up)
    x = _named(mean)
    return StepBeliefs(x.gravity, x.earth, np.hstack([x.bias, x.gain]), cov, stray)


def recent_mean(steps: Steps, values: np.ndarray, span: float, causal: bool) -> np.ndarray:
    """Over about the last `span` seconds or, offline, as far on either side."""
    weights = np.clip(steps.spans, QUICK_STEP / 10, STEP).reshape(-1, *[1] * (values.ndim - 1))

    def trailing(t: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        first = np.searchsorted(t, t - span)
        for _ in range(2):  # twice, so that nothing drops out all at once
            sums, counts = (np.concatenate([0 * x[:1], np.cumsum(x, axis=0)]) for x in (values * weights, weights))
            values = (sums[1:] - sums[first]) / (counts[1:] - counts[first])
        return values

    past = trailing(steps.mean.time, values, weights)
    return past if causal else (past + trailing(-steps.mean.time[::-1], values[::-1], weights[::-1])[::-1]) / 2


def _measured(steps: Steps, is_still: np.ndarray) -> dict[str, np.ndarray]:
    _, felt, push, lever, noise = (ahead(x) - x for x in steps.mean)
    noise /= np.maximum(np.einsum("tii->t", noise) / UNKNOWN, 1)[:, None, None]
    rounding = 1e-12 * (1 + np.einsum("tii->t", steps.end.noise))
    field = np.nan_to_num(steps.field)
    has_rested = np.maximum.accumulate(is_still)
    return {
        "felt": felt,
        "push": push,
        "lever": lever,
        "noise": np.linalg.cholesky(noise + rounding[:, None, None] * np.eye(3)),
        "frames": np.stack([steps.frame, ahead(steps.frame)], axis=1),
        "next_field": ahead(field),
        "next_axes": ahead(steps.field_axes),
        "has_field": ahead(field.any(axis=1)),
        "surge": ahead(PULLING_AWAY**2 * np.exp(-steps.mean.time / PULLING_TIME) * ~has_rested),
        "span": np.clip(steps.spans, QUICK_STEP / 10, STEP),
        "field": field,
        "axes": steps.field_axes,
        "rate": steps.rate,
    }


def _is_tilted(steps: Steps, up: np.ndarray) -> np.ndarray:
    """Whether the force has of late been further from this axis of the body than a vehicle's pushes take it."""
    pushes = np.diff(steps.end.velocity, axis=0, prepend=steps.end.velocity[:1])
    force = recent_mean(steps, np.einsum("tji,tj->ti", steps.frame, pushes), MEMORY, causal=True)
    return np.asarray(force @ up < np.cos(TILTED) * np.linalg.norm(force, axis=1))


def _has_iron(x: model.Sensed, std: model.Sensed, causal: bool) -> np.ndarray:
    """Iron would explain a place's own distortion too, or a magnet that came. So it must be plain, and come first."""
    iron, passing = np.linalg.norm([np.maximum(abs(x.iron) - 3 * std.iron, 0), x.offset], axis=2)
    has_iron = (iron > IRON) & np.maximum.accumulate(iron > np.maximum(np.maximum.accumulate(passing), IRON))
    return np.asarray(has_iron if causal else np.full(len(iron), has_iron[-1]))


def _levels(steps: Steps, x: model.Sensed, causal: bool) -> tuple[dict[str, np.ndarray], np.ndarray, float]:
    """The second run's noises, the field's recent misfit and the offset's size at the start, from the first run."""

    def power(values: np.ndarray) -> np.ndarray:
        return recent_mean(steps, np.nan_to_num(np.mean(values**2, axis=1)), MEMORY, causal)

    def shape(field: np.ndarray) -> np.ndarray:
        """Its horizontal and vertical strength, which no error of heading changes."""
        vertical = np.einsum("ti,ti->t", field, x.gravity) / np.linalg.norm(x.gravity, axis=1)
        return np.column_stack([np.sqrt(abs(np.einsum("ti,ti->t", field, field) - vertical**2)), vertical])

    # An offset that has to keep changing is no offset: it stands in for a disturbance of the place.
    lasting = recent_mean(steps, x.offset, 2 * MEMORY, causal)
    frame, spin = steps.field_axes[:, :, :3], steps.field_axes[:, :, 3]
    outside = steps.field - np.einsum("tij,tj->ti", frame, lasting + x.iron) - x.lag * np.cross(spin, x.earth)
    has_field = ~np.isnan(outside[:, 0])
    shapes = shape(outside if causal else outside + np.einsum("tij,tj->ti", frame, x.iron - x.iron[-1]))
    has_hindsight = not causal and has_field.any()
    distortion = power(shapes - (np.median(shapes[has_field], axis=0) if has_hindsight else shape(x.earth)))
    stray = power(outside - x.earth)
    levels = {
        "sway": power(x.velocity),
        "distortion": distortion,
        "earth_walk": ahead(stray) / ADOPTION_TIME * (1 if causal else HINDSIGHT),
    }
    if causal:
        return levels, stray, FIRST_OFFSET
    return levels, stray, float(np.sqrt(np.median(np.mean(lasting**2, axis=1)) + distortion[0]))


def _calibrated(mean: np.ndarray, cov: np.ndarray, error: slice, raw: float, calibrated: tuple[float, ...]) -> None:
    """Turn the belief about a gyro with a `raw` error into that about one which may have been calibrated.

    A narrower prior is one more reading of the error, as zero. Each width counts by how well it explains the recording.
    """
    variances, axes = np.linalg.eigh(cov[:, error, error])
    found = np.einsum("tji,tj->ti", axes, mean[:, error])
    cross = cov[:, :, error] @ axes
    widths = np.square(calibrated)[:, None, None]
    pulls = found / (variances + widths)
    evidence = np.exp(-np.sum(pulls * found + np.log((variances + widths) / (raw**2 + widths)), axis=2) / 2)
    weights = evidence / (evidence.sum(axis=0) + RAW_ODDS)
    pull = np.einsum("wt,wti->ti", weights, pulls)
    change = np.einsum("wt,wti,wtj->tij", weights, pulls, pulls) - pull[:, :, None] * pull[:, None]
    change -= np.einsum("wt,wti->ti", weights, 1 / (variances + widths))[:, :, None] * np.eye(3)
    mean -= np.einsum("tij,tj->ti", cross, pull)
    cov += cross @ change @ cross.transpose(0, 2, 1)


def _named(means: np.ndarray) -> model.Sensed:
    return model.Sensed(*np.split(means, [3, 6, 9, 12, 15, 18, 19, 28], axis=1))  # type: ignore[arg-type]


def _stretches(
    verb: Callable[..., Trajectory],
    imu: Model,
    readings: dict[str, np.ndarray],
    t: np.ndarray,
    inputs: dict[str, np.ndarray],
) -> Iterator[tuple[Trajectory, slice]]:
    """Each stretch's path, and the rows of it that are the stretch's own."""

    def run(verb: Callable[..., Trajectory], rows: slice) -> Trajectory:
        y = {name: values[rows].copy() for name, values in readings.items()}
        if rows.start:
            for values in y.values():
                values[0] = np.nan  # the prior already holds it
        return verb(imu, y, t[rows], inputs={name: values[rows] for name, values in inputs.items()}, method=_ONE_PASS)

    for start in range(0, len(t), STRETCH):
        first = max(start - 1, 0)
        stop = start + STRETCH
        path = run(verb, slice(first, stop + FORESIGHT * (verb is api.smooth)))
        yield path, slice(start - first, stop - first)
        if stop < len(t):
            path = run(api.filter, slice(first, stop)) if verb is api.smooth else path
            imu = Model(path[-1], imu.motion, imu.sensor)
