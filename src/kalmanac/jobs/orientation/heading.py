"""Where north is, in a frame that is already level. Nothing here can change the tilt.

A magnetometer reads the Earth's field, a local disturbance that belongs to the place, and an offset that turns with the
body. Turning tells the last two apart. Each is small and steady until the readings show otherwise. Fields are in units
of the first reading's strength.
"""

from typing import Any, NamedTuple

import numpy as np

from ...model.gaussian import Gaussian
from ...model.model import Model
from ...model.rotation import Rotation
from ..strapdown import ahead
from .strapdown import Steps, along, rotated, squared, trailing_mean
from .tilt import Tilt

MAG_NOISE = 0.015  # √s, with the fine grain of the field that a moving sensor sweeps through
LAG = 0.02  # s by which a magnetometer may trail the gyro
LOCAL = 0.008  # the usual disturbance indoors
LOCAL_TIME = 15.0  # s of movement in which another takes its place
OFFSET = 0.005  # what calibration leaves
OFFSET_TIME = 7.0  # s of movement in which an offset too small to be iron is forgotten
IRON = 0.05  # a lasting field beyond this is a disturbance, and not noise
MAGNET = 0.1  # a change beyond this is another field altogether
RIDING = 0.03  # /s: how readily a disturbance is put down to something that rides on the body
STEADY = 0.03  # the scatter of an undisturbed field
SETTLING_TIME = (3.0, 30.0)  # s of movement in a steady field until it is taken for the Earth's: at first, and at most
RECOVERY_TIME = 10.0  # s in which such a field mends a wrong heading
REST_PACE = 0.02  # how much a second at rest counts as movement
DRIFT_TIME = 30.0  # s for which an error in the rate about the vertical lasts


class HeadingState(NamedTuple):
    local: np.ndarray
    earth: np.ndarray
    offset: np.ndarray
    lag: float
    drift: float  # of the levelled frame about the vertical, in standard deviations


def expected(s: HeadingState, frame: np.ndarray, sweep: np.ndarray) -> np.ndarray:
    """The mean reading of a step, given its mean rotation matrix and how fast the body swept through the field."""
    return np.asarray(s.earth + s.local + frame @ s.offset + s.lag * sweep)


def magnetometer(s: HeadingState, frame: np.ndarray, sweep: np.ndarray, noise: float) -> Gaussian:
    return Gaussian(expected(s, frame, sweep), var=noise)


def beyond(field: np.ndarray, size: float) -> Any:
    """A soft switch, from 0 for a field well under this size to 1 for one well over it."""
    power = (field @ field) ** 2
    return power / (power + size**4)


def excess(field: np.ndarray, size: float) -> Any:
    """The squared strength of a field that is beyond this size; next to nothing for a smaller one."""
    return beyond(field, size) * (field @ field)


def shape(field: np.ndarray) -> np.ndarray:
    """A field's horizontal and vertical strength, which do not depend on the heading."""
    return np.array([np.sqrt(field[0] ** 2 + field[1] ** 2 + 1e-12), field[2]])


def move(
    s: HeadingState,
    dt: float,
    pace: float,
    spin: float,
    angle_var: float,
    next_reading: np.ndarray,
    has_mag: float,
    settled: np.ndarray,
) -> Gaussian:
    """One step. `next_reading` stacks the reading that ends it, its sweep and its frame, which count if `has_mag`.

    `settled` is 1 if the field has been steady, then that field's shape.
    """
    jump = excess(has_mag * (next_reading[0] - expected(s, next_reading[2:], next_reading[1])), MAGNET)
    disturbed = excess(s.local, IRON)
    change = settled[0] * (settled[1:] - shape(s.earth))
    # A steady field that only points elsewhere means that the gyro missed a turn.
    turned = settled[0] * beyond(s.local, MAGNET) * dt / RECOVERY_TIME
    adopted = 1 - np.exp(-beyond(change, MAGNET) * dt / SETTLING_TIME[0] - turned)

    keep, stay = np.exp(-pace * dt / LOCAL_TIME), np.exp(-dt / DRIFT_TIME)
    hold = np.exp(-pace * dt / OFFSET_TIME * (1 - beyond(s.offset, IRON)))
    earth = Rotation.from_rotvec([0, 0, spin * s.drift * dt]) @ s.earth + adopted * s.local
    after = HeadingState((1 - adopted) * keep * s.local, earth, hold * s.offset, s.lag, stay * s.drift)
    spread = [  # a jump is more often the place's doing than the body's
        (1 - keep**2) * (LOCAL**2 + 2 * disturbed) + 2 * jump,
        excess(change, MAGNET) * dt + turned * disturbed + angle_var * (earth[:2] @ earth[:2]),
        (1 - hold**2) * OFFSET**2 + RIDING * disturbed * pace * dt + jump / 3,
    ]
    return Gaussian(after, var=[*np.repeat(spread, 3), 0, 1 - stay**2])


def model(disturbance_std: float = 0.0) -> Model:
    """`disturbance_std` is the size of a disturbance that the recording may start in."""
    zero, spread = np.zeros(3), [*np.repeat([LOCAL + disturbance_std, 10, OFFSET], 3), LAG, 1]
    return Model(Gaussian(HeadingState(zero, zero, zero, 0.0, 0.0), std=spread), move, {"mag": magnetometer})


def steady(field: np.ndarray, moving: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Whether the field has kept its shape, that shape, and over what span, given each step's seconds of movement.

    A field that was met only at rest, or briefly, gives way sooner than one that has lasted.
    """
    moved = np.cumsum(moving)
    shapes = np.where(moving[:, None] > 0, shape(field.T).T, np.nan)
    span = np.minimum(0.75 * moved, SETTLING_TIME[1])
    usual = trailing_mean(moved, shapes, span)
    scatter = trailing_mean(moved, squared(shapes), span) - squared(usual)
    kept = (scatter < STEADY**2) & (squared(shapes - usual) < (2 * STEADY) ** 2)
    return kept & (span > SETTLING_TIME[0]), usual, span


def estimate_heading(
    steps: Steps, frames: np.ndarray, gyro: np.ndarray, mag: np.ndarray, tilt: Tilt
) -> tuple[np.ndarray, np.ndarray]:
    """The turn about the vertical (N,) that brings north to y, and its variance; zero and infinite before a reading.

    `frames` are each row's levelled rotation matrices, and `mag` is zero where it is missing.
    """
    seen = squared(mag) > 0
    field = steps.mean(rotated(frames, mag), seen)
    has_mag = squared(field) > 0
    if not has_mag.any():
        return np.zeros(len(has_mag)), np.full(len(has_mag), np.inf)
    unit = np.linalg.norm(field[has_mag.argmax()])
    field, frame = field / unit, np.nan_to_num(steps.mean(frames, seen))
    sweep = np.nan_to_num(steps.mean(rotated(frames, np.cross(gyro, mag)), seen)) / unit

    is_level = trailing_mean(steps.t, tilt.var + tilt.angle_var, SETTLING_TIME[0]) < IRON**2
    moves = {
        "pace": np.where(tilt.still, REST_PACE, 1),
        "spin": 2 * np.sqrt(tilt.spin_var),  # twice, since this error is the one that gravity cannot check
        "angle_var": tilt.angle_var,
        "next_reading": np.concatenate([np.nan_to_num(field)[:, None], sweep[:, None], frame], axis=1),
        "has_mag": has_mag & (np.cumsum(has_mag) > 1) & is_level,
    }
    inputs = {name: ahead(values) for name, values in moves.items()}
    inputs |= {"frame": frame, "sweep": sweep, "noise": MAG_NOISE**2 / np.maximum(steps.spans, 0.01) + tilt.var}

    # A first pass takes the offset out, to see where the surrounding field was steady.
    inputs["settled"] = np.zeros_like(field)
    rough = steps.estimate(model(), {"mag": field}, inputs, ["offset", "lag"], causal=True)
    outside = field - rotated(frame, rough["offset"].mean) - rough["lag"].mean[:, None] * sweep
    moving = ~tilt.still * steps.spans
    settled, usual, span = steady(outside, moving)
    disturbance_std = 0.0
    if not steps.causal:
        if moving[settled].sum() > moving[has_mag].sum() / 5:
            # With hindsight, a start unlike the fields that prove steady is a start in a disturbance.
            odd = usual[settled] - np.median(shape(field[has_mag][:20].T), axis=1)
            nearest = odd[squared(odd).argsort()[len(odd) // 4]]
            disturbance_std = 10 * beyond(nearest, MAGNET) * np.linalg.norm(nearest)
        settled &= span == SETTLING_TIME[1]
    inputs["settled"] = np.column_stack([settled, usual])
    earth = steps.estimate(model(disturbance_std), {"mag": field}, inputs, ["earth"])["earth"]

    east, north, _ = earth.mean.T
    level = east**2 + north**2
    across = along(earth.cov, np.column_stack([north, -east, np.zeros_like(east)]))
    var = np.divide(across, level**2, out=np.full(len(level), np.inf), where=level > 1e-12)
    return np.unwrap(np.where(level > 1e-12, np.arctan2(east, north), 0)), var
