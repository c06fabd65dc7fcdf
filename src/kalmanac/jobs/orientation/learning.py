"""Two runs of the model. The first shows how the body sways and how the field is disturbed, and the second knows it.

If the first has strayed, one between them looks for a step in the gyro's bias.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ... import api
from ...methods.extended import Extended
from ...model.earth import STANDARD_GRAVITY as GRAVITY
from ...model.model import Model
from ...run.trajectory import Trajectory
from ..shifts import ahead
from . import disturbance, leaning, model
from .gyro import UNKNOWN
from .model import IRON
from .steps import Steps
from .stillness import Stillness

RAW_IRON = 0.3  # the offset of a magnetometer that was never calibrated
CALIBRATED_BIASES = (0.002, 0.01)  # rad/s that a good calibration leaves, and a rough one
RAW_ODDS = 0.2  # that a sensor had no calibration, against each kind that it may have had
STRETCH = 4000  # steps that are estimated at a time, so that a day's log fits in memory
FORESIGHT = 500  # steps past its stretch that the smoother sees
BIAS, SCALE = slice(6, 9), slice(9, 12)  # in a belief's covariance
_KEPT = np.r_[:9, 19, 23, 27]  # the states that it is of
_IRON = np.r_[28:31]
_ONE_PASS = Extended(iterations=1)  # the model is nearly linear, and weighs its readings itself


class StepBeliefs(NamedTuple):
    """Of each step's mean."""

    gravity: np.ndarray
    earth: np.ndarray
    calibration: np.ndarray  # (N, 12) the gyro's bias and gain
    cov: np.ndarray  # (N, 12, 12) of gravity, the field, the bias and the gain's diagonal
    pushed: np.ndarray  # (N,) the variance by which the force that was taken for gravity may lie off it, on each axis
    bent: np.ndarray  # (N,) the variance by which the field that was taken for the Earth's may lie east of it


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
    gravity = first_force if first_force.any() else np.array([0, 0, GRAVITY])
    start = (gravity, np.nan_to_num(steps.field[has_field.argmax()]), not has_field[0])
    stillness = Stillness(steps, is_still, gravity)
    unlearnt = dict.fromkeys(["sway", "distortion", "earth_walk"], np.zeros(len(t)))
    inputs = _measured(steps) | stillness.inputs(causal) | unlearnt

    first_model = model.model(*start, IRON, RAW_IRON)
    means, iron_cov = _joined(_stretches(api.filter, first_model, readings, t, inputs), _IRON)
    first = _named(means)
    rival = None
    if (is_suspect := leaning.has_strayed(steps, first, causal)).any():
        loose = inputs | {"warming": inputs["warming"] + leaning.LOOSE_WALK**2}
        followed, loose_cov = _joined(_stretches(api.filter, first_model, readings, t, loose), np.r_[: BIAS.stop])
        rival = leaning.Rival(steps, first, _named(followed), loose_cov, causal)
        inputs["warming"] += is_suspect * rival.bias_walk()
        # A first run that was misled would teach the second that the body sways.
        first = _named(means + (is_suspect * np.maximum(rival.verdict, 0))[:, None] * (followed - means))
    inputs |= disturbance.levels(steps, first, causal) | stillness.revised(inputs, first, causal)
    offset_std = IRON if causal else disturbance.first_offset(steps, first, inputs["distortion"])

    has_iron = _has_iron(first, iron_cov, stillness.has_swung(), causal)
    mean, cov = np.empty_like(means), np.empty((len(t), len(_KEPT), len(_KEPT)))
    for iron_std, chosen in ((0.0, ~has_iron), (RAW_IRON, has_iron)):
        if chosen.any():
            imu = model.model(*start, offset_std, iron_std)
            runs = _stretches(api.filter if causal else api.smooth, imu, readings, t, inputs)
            mean[chosen], cov[chosen] = (each[chosen] for each in _joined(runs, _KEPT))

    kept = mean[:, _KEPT]
    _calibrated(kept, cov, BIAS, model.RAW_BIAS, CALIBRATED_BIASES)
    _calibrated(kept, cov, SCALE, model.RAW_SCALE, (model.SKEW,))
    mean[:, _KEPT] = kept
    x = _named(mean)
    cov[:, BIAS, BIAS] += stillness.bias_doubt(x.bias, causal)
    # An accelerometer errs across gravity about as much as along it.
    pushed = (np.linalg.norm(x.gravity, axis=1) - GRAVITY) ** 2 + stillness.push_doubt(causal)
    pushed += _false_veer(x.cruise, steps.rate, cov[:, BIAS.start :, BIAS.start :])
    # Iron that the first run could neither show plainly nor rule out may be there.
    iron = iron_cov + first.iron[:, :, None] * first.iron[:, None]
    unshown = RAW_ODDS * (iron if causal else iron[-1]) * ~has_iron[:, None, None]
    bent = disturbance.bend(steps, x, unshown, causal) if has_field.any() else np.zeros(len(t))
    hidden = leaning.hidden_push(steps, x, causal) * ~stillness.has_tilted  # a tilt changes its error of scale
    pushed += hidden
    bent += hidden * (disturbance.shape(x.earth, x.gravity)[:, 1] / GRAVITY) ** 2  # through the field's dip
    if rival:
        pushed, bent = np.add([pushed, bent], is_suspect * rival.doubt(x))
    return StepBeliefs(x.gravity, x.earth, np.hstack([x.bias, x.gain]), cov, pushed, bent)


def _joined(runs: Iterator[tuple[Trajectory, slice]], states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The stretches' means, and their covariances of these states."""
    means, covs = zip(*((path.mean[own], path.cov[own, states[:, None], states]) for path, own in runs), strict=True)
    return np.concatenate(means), np.concatenate(covs)


def _measured(steps: Steps) -> dict[str, np.ndarray]:
    _, felt, push, lever, noise = (ahead(x) - x for x in steps.mean)
    noise /= np.maximum(np.einsum("tii->t", noise) / UNKNOWN, 1)[:, None, None]
    rounding = 1e-12 * (1 + np.einsum("tii->t", steps.end.noise))
    field = np.nan_to_num(steps.field)
    return {
        "felt": felt,
        "push": push,
        "lever": lever,
        "noise": np.linalg.cholesky(noise + rounding[:, None, None] * np.eye(3)),
        "frames": np.stack([steps.frame, ahead(steps.frame)], axis=1),
        "next_field": ahead(field),
        "next_axes": ahead(steps.field_axes),
        "has_field": ahead(field.any(axis=1)),
        "warming": model.WARMING**2 * np.exp(-steps.mean.time / model.WARM_TIME),
        "span": steps.weights,
        "axes": steps.field_axes,
        "rate": steps.rate,
    }


def _false_veer(cruise: np.ndarray, rate: np.ndarray, cov: np.ndarray) -> np.ndarray:
    """The variance on each level axis of the push that a cruise seems to need, given the `cov` of bias and scale.

    A run cannot hold it: it has settled on gravity before the first turn shows that there is a cruise.
    """
    by_bias = np.cross(cruise[:, :, None], np.eye(3), axis=-2)
    slopes = np.concatenate([by_bias, by_bias * rate[:, None]], axis=2)
    return np.asarray(np.sum(slopes @ cov * slopes, axis=(1, 2)) / 2)


def _has_iron(x: model.Sensed, iron_cov: np.ndarray, has_swung: np.ndarray, causal: bool) -> np.ndarray:
    """Iron would explain a place's own distortion too, or a magnet that came. So it must be plain, and come first."""
    iron, passing = np.linalg.norm(
        [np.maximum(abs(x.iron) - 3 * np.sqrt(np.einsum("tii->ti", iron_cov)), 0), x.offset], axis=2
    )
    came_first = np.maximum.accumulate(iron > np.maximum(np.maximum.accumulate(passing), IRON))
    has_iron = has_swung & (iron > IRON) & came_first
    return np.asarray(has_iron if causal else np.full(len(iron), has_iron[-1]))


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
