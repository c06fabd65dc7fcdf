"""Seconds to navigate real recordings, beside pyins: `python -m benchmarks.navigation FOLDER [NAME...]`.

Each recording is a folder with imu.csv and gnss.csv in the standard columns. Both sides get the same tables, already in
memory, with one fix a second, and are timed on one core after a warm-up. Ours learns the rig from nothing. pyins runs
its feedback filter, and is given the start, the clock offset, the lever arm and the noise that ours found.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from .__main__ import use_one_core

CORES = use_one_core()  # before the libraries load

import numpy as np  # noqa: E402
import pandas as pd  # noqa: E402
import pymap3d  # noqa: E402
from pyins import filters, inertial_sensor, measurements, strapdown, util  # noqa: E402
from scipy.spatial.transform import Rotation  # noqa: E402

import kalmanac as km  # noqa: E402

ENU_TO_NED = Rotation.from_matrix([[0, 1, 0], [1, 0, 0], [0, 0, -1]])
STEP = 0.2  # s between pyins' covariance updates, as between ours. Its default of 0.1 is slower


def with_pyins(imu: pd.DataFrame, gnss: pd.DataFrame, ours: pd.DataFrame) -> pd.DataFrame:
    found, start = ours.attrs["found"], ours.dropna().iloc[0]
    readings = imu.loc[start.name :]
    readings = readings.set_index(readings.time + found["clock_offset"])[["gx", "gy", "gz", "ax", "ay", "az"]]
    increments = strapdown.compute_increments_from_imu(
        readings.set_axis(util.GYRO_COLS + util.ACCEL_COLS, axis=1), "rate"
    )
    attitude = ENU_TO_NED * Rotation.from_quat(start[["qx", "qy", "qz", "qw"]].tolist())
    state = [start.lat, start.lon, start.height, start.vn, start.ve, -start.vu, *attitude.as_euler("xyz", degrees=True)]
    first = pd.Series(state, util.TRAJECTORY_COLS, name=readings.index[0])

    fixes, arm = gnss.set_index("time"), np.array(found["lever_arm"])
    sensors = [measurements.Position(fixes.rename(columns={"height": "alt"}), found["fix_noise"], arm)]
    if "vd" in fixes and fixes.vd.notna().all():
        sensors.append(measurements.NedVelocity(fixes.rename(columns=str.upper), fixes.sdv.median(), arm))
    gyro = inertial_sensor.EstimationModel(bias_sd=0.02, noise=found["gyro_noise"], bias_walk=2e-5)
    accel = inertial_sensor.EstimationModel(bias_sd=0.2, noise=found["accel_noise"], bias_walk=5e-4)
    return filters.run_feedback_filter(first, 3, 0.5, 1, 3, increments, gyro, accel, sensors, STEP).trajectory


def timed(job: Callable[[], Any]) -> tuple[float, Any]:
    start = time.process_time()
    result = job()
    return time.process_time() - start, result


def race(folder: Path) -> list[str]:
    imu, gnss = (pd.read_csv(folder / f"{name}.csv") for name in ("imu", "gnss"))
    gnss = gnss[:: max(1, round(1 / gnss.time.diff().median()))]
    ours = km.navigate(imu, gnss)
    km.navigate(imu[:6000], gnss, causal=True)
    with_pyins(imu[:2000], gnss, ours)

    smoothed, _ = timed(partial(km.navigate, imu, gnss))
    causal, _ = timed(partial(km.navigate, imu, gnss, causal=True))
    peer, path = timed(partial(with_pyins, imu, gnss, ours))
    # A race counts only if both reach the same route.
    lat, lon = (np.interp(path.index, ours.time, ours[name]) for name in ("lat", "lon"))
    apart = np.nanmedian(np.hypot(*pymap3d.geodetic2enu(path.lat, path.lon, 0, lat, lon, 0)[:2]))
    times = [f"{each:.2f} s ({peer / each:.1f}×)" for each in (smoothed, causal)]
    return [folder.name, f"{len(imu):,}", f"{peer:.2f} s", *times, f"{apart:.2f} m"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.navigation", description=__doc__)
    parser.add_argument("folder", type=Path, help="the folder of the recordings")
    parser.add_argument("names", nargs="*", help="those to run (default: all)")
    options = parser.parse_args()
    names = options.names or sorted(path.parent.name for path in options.folder.glob("*/imu.csv"))
    if not names or not all((options.folder / name / "imu.csv").is_file() for name in names):
        parser.error(f"each recording is a folder in {options.folder} with imu.csv and gnss.csv")
    print("| Recording | Rows | pyins | Smoothed | Causal | Median distance apart |\n" + "| --- " * 6 + "|")
    for name in names:
        print("|", " | ".join(race(options.folder / name)), "|", flush=True)
    print(f"\nCPU time, {CORES}.")
