"""RMS orientation error in degrees beside VQF: `python -m benchmarks.orientation [folder of BROAD's .mat files]`."""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import vqf
from scipy.io import loadmat

import kalmanac as km
from tests import imu


def errors(readings: list[np.ndarray], rate: float, truth: np.ndarray, scored: np.ndarray) -> Iterator[float]:
    """Ours and VQF's causal error, then ours and VQF's offline error."""
    readings, t = [np.ascontiguousarray(x, float) for x in readings], np.arange(len(truth)) / rate
    for quaternion in (
        km.orientation(t, *readings, causal=True).quaternion,
        vqf.VQF(1 / rate).updateBatch(*readings)["quat9D"],
        km.orientation(t, *readings).quaternion,
        vqf.offlineVQF(*readings, 1 / rate)["quat9D"],
    ):
        angles = 2 * np.arccos(abs(np.sum(quaternion * truth, axis=1)).clip(0, 1))
        yield np.degrees(np.sqrt(np.nanmean(angles[scored] ** 2)))


def recorded(path: Path) -> list[float]:
    m = loadmat(path, squeeze_me=True)
    readings = [m["imu_gyr"], m["imu_acc"], m["imu_mag"]]
    return list(errors(readings, m["sampling_rate"], m["opt_quat"], m["movement"].astype(bool)))


def simulated(case: str) -> np.ndarray:
    logs = (imu.simulate(case, seed=seed) for seed in range(1000, 1010))
    runs = [list(errors(log[1:4], 100, log.truth.as_quat(scalar_first=True), log.t >= 10)) for log in logs]
    return np.mean(runs, axis=0)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        table = {path.stem: recorded(path) for path in sorted(Path(sys.argv[1]).glob("*.mat"))}
    else:
        table = {case: simulated(case) for case in imu.CASES}
    table["Mean"] = np.mean(list(table.values()), axis=0)
    for name, row in table.items():
        print("", name, *(f"{error:.2f}" for error in row), "", sep=" | ")
