"""The keywords of `navigate`, which are also the command's options, and its findings in the same terms."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...model.rotation import Rotation
from ...tables.columns.errors import TableError, quoted
from ..progress import Progress
from .rig import Calibration

Triple = str | Sequence[float] | np.ndarray
Finding = tuple[float, ...] | float | bool

_ANGLES = "roll,pitch,yaw in degrees"
# Each finding's title, its unit, and the largest size that is not a mistake of units.
_FINDINGS = {
    "attitude": ("Attitude at the first fix", _ANGLES, 360.0),
    "mounting": ("Mounting", _ANGLES, 360.0),
    "lever_arm": ("Lever arm", "x,y,z in m, from the IMU to the antenna on the IMU's axes", 300.0),
    "clock_offset": ("Clock offset", "s to add to the IMU's times", 1e10),
    "gyro_noise": ("Gyro noise", "rad/s/sqrt(Hz)", 1.0),
    "accel_noise": ("Accel noise", "m/s2/sqrt(Hz)", 100.0),
    "fix_noise": ("Fix noise", "m on each level axis", 1e4),
}


@dataclass(frozen=True, kw_only=True)
class NavigationOptions:
    """`navigate` explains them."""

    causal: bool = False
    attitude: Triple | Rotation | None = None
    mounting: Triple | Rotation | None = None
    lever_arm: Triple | None = None
    clock_offset: float | None = None
    gyro_noise: float | None = None
    accel_noise: float | None = None
    fix_noise: float | None = None
    rolls: bool | None = None
    gyro: str | None = None
    accel: str | None = None
    gyro_unit: str | None = None
    accel_unit: str | None = None
    gyro_counts: float | None = None
    accel_counts: float | None = None
    roles: str | Mapping[str, str] | None = None
    units: str | Mapping[str, str | float] | None = None
    wheel_speed: str | None = None
    wheel_unit: str | None = None
    time: str | None = None
    time_format: str | None = None
    interval: float | None = None
    gnss_time: str | None = None
    gnss_time_format: str | None = None
    wheel_time: str | None = None
    wheel_time_format: str | None = None
    decimal: str | None = None
    progress: Progress | None = None

    def __post_init__(self) -> None:
        if self.rolls not in (None, True, False):
            raise TableError(f"{{option}} is True, False or None, not {quoted(self.rolls)}", option="rolls")
        for name in ("gyro", "accel"):
            if not isinstance(axes := getattr(self, name), str | None):
                raise TableError(f'{{option}} is three column names, as "X,Y,-Z", not {quoted(axes)}', option=name)
        self.known()

    def known(self) -> Calibration:
        """The findings that were given, in SI units."""
        given: dict[str, Any] = {}
        for name in _FINDINGS:
            if (value := getattr(self, name)) is not None:
                given[name] = _checked(name, value)
        return Calibration(**given, rolls=None if self.rolls is None else bool(self.rolls))


def _checked(name: str, value: Any) -> Rotation | np.ndarray | float:
    _, unit, largest = _FINDINGS[name]
    if unit == _ANGLES and isinstance(value, Rotation):
        return value
    is_triple = unit == _ANGLES or name == "lever_arm"
    is_noise = name.endswith("noise")
    try:
        numbers = np.array(value.split(",") if is_triple and isinstance(value, str) else value, float)
    except (TypeError, ValueError):
        numbers = np.array(np.nan)
    if numbers.shape != (3,) * is_triple or not (abs(numbers) <= largest).all() or (is_noise and numbers <= 0):
        kind = "three numbers" if is_triple else "a positive number" if is_noise else "a number"
        raise TableError(f"{{option}} is {kind} of at most {largest:g} ({unit}), not {quoted(value)}", option=name)
    if unit == _ANGLES:
        return Rotation.from_euler(*np.radians(numbers))
    return numbers if is_triple else float(numbers)


def as_options(found: Calibration) -> dict[str, Finding]:
    """The findings, rounded, as the keywords that would give them."""
    options: dict[str, Finding] = {}
    for name in _FINDINGS:
        if isinstance(value := getattr(found, name), Rotation):
            options[name] = tuple((np.degrees(value.as_euler()).round(2) + 0.0).tolist())
        elif isinstance(value, np.ndarray):
            options[name] = tuple((value.round(3) + 0.0).tolist())
        elif value is not None:
            options[name] = float(f"{value:.3g}") if name.endswith("noise") else round(float(value), 4) + 0.0
    return options | {"rolls": bool(found.rolls)}


def described(findings: Mapping[str, Finding], given: Calibration) -> list[str]:
    """A line of the summary for each."""
    source = {name: "found" if value is None else "given" for name, value in vars(given).items()}
    lines = []
    for name, (title, unit, _) in _FINDINGS.items():
        if name in findings:
            numbers = ",".join(map(str, np.atleast_1d(findings[name])))
            lines.append(f"{title}, as {source[name]}: {numbers} ({unit}).")
    motion = "rolls without slipping" if findings["rolls"] else "does not roll: it may move in any direction"
    return [*lines, f"The vehicle, as {source['rolls']}, {motion}."]
