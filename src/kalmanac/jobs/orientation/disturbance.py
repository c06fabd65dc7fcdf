"""What a run's misfits show: how the body sways, how the field is disturbed, and how far that may have bent north."""

import numpy as np

from ..shifts import ahead, behind
from .model import SURGE_TIME, SWAY_TIME, Sensed
from .steps import LASTING, MEMORY, Steps, mean_so_far, recent_mean

ADOPTION_TIME = 300.0  # s in which the Earth's field may wander by as much as the readings steadily stray from it
PLACE_TIME = 20.0  # s over which the field's misfit tells how far the whole place may bend it
BENT = 0.3  # the share of that misfit which lasts, and so cannot be told from a turn
TWIST = 6.0  # a misfit with this many times the power of its change in strength and dip is a turn of the field


def levels(steps: Steps, x: Sensed, causal: bool) -> dict[str, np.ndarray]:
    """The second run's noises, from the first run."""
    outside = _outside(steps, x, causal)
    relearnt = 0 if causal else np.einsum("tij,tj->ti", steps.field_axes[:, :, :3], x.iron - x.iron[-1])
    shapes = shape(outside + relearnt, x.gravity)
    has_field = ~np.isnan(outside[:, 0])
    usual = np.median(shapes[has_field], axis=0) if not causal and has_field.any() else shape(x.earth, x.gravity)
    # Only a misfit that keeps its direction may be the Earth's. A magnet that the sensor passes has none.
    steady = recent_mean(steps, np.nan_to_num(outside - x.earth), LASTING, causal)
    oddness = power(shapes - usual)
    powers = np.column_stack([power(x.velocity), oddness, power(steady)])
    sway, distortion, stray = recent_mean(steps, powers, MEMORY, causal).T
    # A vehicle's pushes keep their direction for longer than a hand's, so they average out later.
    surging = power(recent_mean(steps, x.velocity, LASTING, causal))
    sway = sway + (SURGE_TIME / SWAY_TIME - 1) * recent_mean(steps, surging, PLACE_TIME, causal=True)
    return {"sway": sway, "distortion": distortion + oddness, "earth_walk": ahead(stray) / ADOPTION_TIME}


def surge(steps: Steps, x: Sensed, is_unpushed: np.ndarray, causal: bool) -> np.ndarray:
    """The variance that the velocity gains a second, from a push that keeps its direction and that no turn explains.

    A run's own velocity does not show such a push for long, as the run comes to take it for a tilt or a cruise.
    """
    force = steps.force
    spans = np.maximum(steps.mean.time - behind(steps.mean.time), 1e-9)[:, None]
    # Nothing cruises straight up for long, though a run may think so, to explain a push by the pitching that it causes.
    up = np.einsum("tji,tj->ti", steps.frame, x.gravity)
    cruise = np.cross(up, np.cross(x.cruise, up)) / np.sum(up * up, axis=1, keepdims=True).clip(1e-12)
    veer = np.einsum("tij,tj->ti", steps.frame - behind(steps.frame), cruise) / spans
    veer -= np.einsum("tij,tj->ti", steps.frame, np.cross(x.bias, cruise))
    push = (force - x.gravity - veer) * (force.any(axis=1) & ~is_unpushed)[:, None]
    lasting = power(recent_mean(steps, push, LASTING, causal))
    # A sway leaves a little in that mean too, but only a small share of its size.
    steadiness = lasting / (recent_mean(steps, np.sqrt(power(push)), LASTING, causal) ** 2 + 1e-12)
    return ahead(SURGE_TIME * lasting * steadiness)


def first_offset(steps: Steps, x: Sensed, distortion: np.ndarray) -> float:
    """With hindsight, how large the offset may be at the start."""
    return float(np.sqrt(np.median(power(recent_mean(steps, x.offset, LASTING, causal=False))) + distortion[0]))


def bend(steps: Steps, x: Sensed, iron_cov: np.ndarray, causal: bool) -> np.ndarray:
    """The variance by which the field that a run took for the Earth's may lie east of it, beyond the run's own."""
    outside = _outside(steps, x, causal)
    misfit = np.nan_to_num(outside - x.earth)
    east = east_of(x)
    shapes, own = shape(outside, x.gravity), shape(x.earth, x.gravity)
    stray, oddness = recent_mean(steps, np.column_stack([power(misfit), power(shapes - own)]), MEMORY, causal).T
    place = BENT * recent_mean(steps, np.sqrt(abs(stray)), PLACE_TIME, causal)
    # One that turned against the gyro but kept its strength and dip leaves no way to tell which north was right.
    twist = np.maximum.accumulate(np.maximum(_turning(stray, oddness), 0))

    riding = np.einsum("tij,tj->ti", steps.field_axes[:, :, :3], x.offset)
    lasting = [
        # The field that is being ignored may be the true one, as after a start beside iron.
        np.einsum("ti,ti->t", misfit, east),
        # An offset that only turns the field is more likely a heading that has drifted.
        _turning(power(riding), power(shape(x.earth + riding, x.gravity) - own)),
        # What has changed the field's strength and dip may have turned it as far.
        _departures(steps, shapes, causal),
    ]
    means = recent_mean(steps, np.column_stack(lasting), LASTING, causal)
    rival, drifted, reshaped = means[:, 0] ** 2, np.maximum(means[:, 1], 0), power(means[:, 2:])
    body_east = np.einsum("tji,tj->ti", steps.frame, east)
    iron = np.einsum("ti,tij,tj->t", body_east, iron_cov, body_east)
    return np.asarray(place**2 + (twist if causal else twist[-1]) + rival + drifted + reshaped + iron)


def _turning(change: np.ndarray, oddness: np.ndarray) -> np.ndarray:
    """The square of a change of the field, beyond what its change in strength and dip accounts for."""
    return 3 * change - 2 * TWIST * oddness


def _departures(steps: Steps, values: np.ndarray, causal: bool) -> np.ndarray:
    """From their mean so far or, offline, over the log, and zero for no reading."""
    usual = mean_so_far(np.nan_to_num(values), steps.weights * ~np.isnan(values[:, 0]))
    return np.nan_to_num(values - (usual if causal else usual[-1]))


def _outside(steps: Steps, x: Sensed, causal: bool) -> np.ndarray:
    """The readings less what rides on the body. An offset that has to keep changing is the place's, and stays in."""
    riding = recent_mean(steps, x.offset, LASTING, causal) + x.iron
    frame, spin = steps.field_axes[:, :, :3], steps.field_axes[:, :, 3]
    return np.asarray(steps.field - np.einsum("tij,tj->ti", frame, riding) - x.lag * np.cross(spin, x.earth))


def east_of(x: Sensed) -> np.ndarray:
    """A unit vector, or zero where there is no field."""
    east = np.cross(x.earth, x.gravity)
    return np.asarray(east / np.maximum(np.linalg.norm(east, axis=1, keepdims=True), 1e-12))


def shape(field: np.ndarray, gravity: np.ndarray) -> np.ndarray:
    """Its horizontal and vertical strength, which no error of heading changes."""
    vertical = np.einsum("ti,ti->t", field, gravity) / np.linalg.norm(gravity, axis=1)
    return np.column_stack([np.sqrt(abs(np.einsum("ti,ti->t", field, field) - vertical**2)), vertical])


def power(vectors: np.ndarray) -> np.ndarray:
    """The mean square of one axis, and zero for no reading."""
    return np.nan_to_num(np.einsum("ti,ti->t", vectors, vectors) / vectors.shape[1])
