"""Catching readings that are not in rad/s and m/s², which would otherwise give a plausible and wrong answer."""

import numpy as np

from ...errors import DataError
from .strapdown import Gyro, Steps, integrate, matrices, rotated, squared, trailing_mean
from .tilt import GRAVITY

FASTEST = 80.0  # rad/s: past the widest range of ordinary gyros, 4000°/s
LONGEST_FALL = 30.0  # s
_TRIAL_ROWS = 20_000


class UnitError(DataError):
    """A sensor's readings contradict their unit. `factor` would put them right."""

    def __init__(self, sensor: str, evidence: str, factor: float) -> None:
        super().__init__(sensor, evidence, factor)
        self.sensor, self.evidence, self.factor = sensor, evidence, factor

    def __str__(self) -> str:
        unit = "rad/s" if self.sensor == "gyro" else "m/s²"
        return f"{self.sensor} must be in {unit}, but {self.evidence}: multiply it by {self.factor:.6g}"


def check_accel(t: np.ndarray, accel: np.ndarray) -> None:
    """An accelerometer feels about 1 g for much of any recording."""
    sizes = np.sqrt(squared(accel))
    if not sizes.any():
        return
    low, usual = np.quantile(sizes[sizes > 0], [0.1, 0.5]) / GRAVITY
    evidence = f"its usual reading would be {usual:.3g} g, where gravity alone gives 1 g"
    if low > 30:
        raise UnitError("accel", evidence, 1 / usual)
    if low > 3 or 0.05 < usual < 0.4:
        raise UnitError("accel", evidence, GRAVITY if usual < 1 else 1 / GRAVITY)
    if usual <= 0.05 and t[-1] - t[0] > LONGEST_FALL:
        raise DataError(f"accel must include gravity, but {evidence}: give the raw readings, not linear acceleration")


def check_gyro(t: np.ndarray, gyro: Gyro, *directions: np.ndarray) -> None:
    """Turned by the gyro, gravity and the magnetic field should stand still. See whether another unit does that."""
    speed = np.sqrt(squared(gyro.rate))
    if (fast := np.quantile(speed, 0.99)) > FASTEST:
        raise UnitError("gyro", f"it would turn at {np.degrees(fast):,.0f}°/s", np.pi / 180)
    start = max(int(trailing_mean(t, speed, 1.0).argmax()) - _TRIAL_ROWS // 2, 0)
    rows = slice(start, start + _TRIAL_ROWS)
    steps = Steps(t[rows], causal=False)

    bodies = [steps.mean(x[rows], squared(x[rows]) > 0) for x in directions]

    def wander(factor: float) -> np.ndarray:
        frames, totals = matrices(integrate(factor * gyro.turns[rows])), []
        for x, body in zip(directions, bodies, strict=True):
            mean = steps.mean(rotated(frames, x[rows]), squared(x[rows]) > 0)
            spun_away = np.maximum(squared(body) - squared(mean), 0)  # a mean of nothing is not standing still
            totals.append(np.nansum(squared(mean - trailing_mean(steps.t, mean, 1.0)) + spun_away))
        return np.array(totals)

    unturned, stated = wander(0), wander(1)
    sizes = np.array([squared(x[rows]).max() for x in directions])
    if len(directions) > 1 and (stated > 0.01 * sizes * len(steps.t) + 30 * unturned).all():
        raise UnitError("gyro", "it would keep turning while the other sensors stand still", np.pi / 180)

    # Only a clear turn is evidence, and another unit must explain it better than both this one and no turn at all.
    telling = (unturned > 0.02 * sizes) & (len(steps.t) > 10)
    if not telling.any() or (stated < unturned / 2)[telling].any():
        return
    for factor, verdict in ((np.pi / 180, "more"), (180 / np.pi, "less")):
        if (wander(factor) < np.minimum(unturned, stated) / 3)[telling].any():
            raise UnitError("gyro", f"it would turn 57 times {verdict} than the other sensors show", factor)
