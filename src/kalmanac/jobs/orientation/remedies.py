"""What the checks found, in terms of the table's columns and of the options that would put it right."""

import shlex

import numpy as np

from ...tables.checks.imu import AxesError, UnitError, gyro_factor
from ...tables.checks.imu_excerpt import ImuExcerpt, norms
from ...tables.columns.errors import TableError
from ...tables.columns.times import usual_step
from ...tables.sensors import COUNTED, UNITS, Sensor

_SLOW = 0.22  # s between rows, which might also be the milliseconds of a fast sensor


def for_unit(error: UnitError, sensor: Sensor, excerpt: ImuExcerpt) -> TableError:
    """Names the unit that fits or, failing that, the scale of raw counts."""
    kind = error.sensor
    cause = f"{error.sensor} cannot be in {sensor.unit}: {error.evidence}"
    if kind == "gyro" and (step := usual_step(excerpt.accel.t)) > _SLOW:
        cause += f"; if the times, which step by {step:.2g}, are not in seconds, give --time-format ms"
    size = sensor.size * ((kind == "gyro" and gyro_factor(excerpt)) or error.factor)
    for name, (each, _) in UNITS[kind].items():
        if 0.7 < each / size < 1.4:
            return TableError(f"{cause}; if it is in {name}, give {{option}} {name}", option=f"{kind}_unit")
    counts = UNITS[kind][COUNTED[kind]][0] / size
    if kind == "accel" and abs(np.log2(counts) - (bits := round(np.log2(counts)))) < 0.1:
        counts = 2.0**bits
    shown = f"{counts:.0f}" if counts >= 100 else f"{counts:.3g}"
    remedy = f"if it is in raw counts, give {{option}} {shown}, or the data sheet's counts in 1 {COUNTED[kind]}"
    if kind == "gyro" and 0.1 < size / sensor.size < 10:
        remedy += "; if not, the times run at the wrong rate, so give the seconds between rows with --interval"
    return TableError(f"{cause}; {remedy}", option=f"{kind}_counts")


def on_sign(accel: Sensor, mag: Sensor | None) -> list[str]:
    """What to say of an accelerometer of no stated sign. The opposite sign fits the gyro just as well.

    It turns a level sensor upside down, and a northern field up. Either alone is common, but both leave real doubt.
    So does the first in readings of g, as Apple gives them, unless a field that dips bears it out.
    """
    up = accel.readings[np.isfinite(accel.readings).all(axis=1)]
    is_inverted = len(up) > 0 and np.mean(-up[:, 2] > 0.2 * norms(up)) > 0.6
    rises = False
    if mag is not None:
        along, sizes = np.sum(mag.readings * accel.readings, axis=1), norms(mag.readings) * norms(accel.readings)
        rises = np.sum(along > 0.2 * sizes) > 0.9 * np.sum(sizes > 0)
    kept, opposite = (shlex.quote(accel.spelled(sign * np.eye(3), plus="+")) for sign in (1, -1))
    inverted, rising = "the sensor's z axis mostly points down", "the magnetic field points up, as in the south"
    if is_inverted and rises:
        cause = f"accel may have the opposite sign, as an iPhone's has: {inverted}, and {rising}"
        raise TableError(f"{cause}; give {{option}}={opposite}, or {{option}}={kept} if both are true", option="accel")
    if is_inverted and accel.unit == "g" and mag is None:
        cause = f"accel may have the opposite sign, as an iPhone's has: it is in g, and {inverted}"
        raise TableError(f"{cause}; give {{option}}={opposite}, or {{option}}={kept} if that is true", option="accel")
    if is_inverted or rises:
        found = inverted if is_inverted else rising
        return [f"By this result, {found}. If not, accel has the opposite sign: give --accel={opposite}."]
    return []


def for_axes(error: AxesError, sensor: Sensor) -> TableError:
    """Names the columns, with their signs, under which the sensors agree."""
    if error.sensor == "gyro":
        cause = "the gyro's turns disagree with gravity, as if it were on other axes than the accelerometer"
        unknown = "see that each axis gives rates throughout, and name them with their signs, as in {option}=Y,X,-Z"
    else:
        cause = "the magnetic field does not turn with the gyro, as if the magnetometer were on other axes"
        unknown = "leave it out with --no-mag, or name its columns with their signs, as in {option}=Y,X,-Z"
    if error.mending is None:
        return TableError(f"{cause}; {unknown}", option=error.sensor)
    remedy = "give {option}=" + shlex.quote(sensor.spelled(error.mending))
    if error.sensor == "mag":
        south = shlex.quote(sensor.spelled(-error.mending))
        remedy += f" if the log is from north of the magnetic equator, and {{option}}={south} if from south of it"
    else:
        remedy += " (or name the accelerometer's columns and signs with --accel, if it is the one on other axes)"
    return TableError(f"{cause}; {remedy}", option=error.sensor)
