"""RMS orientation error in degrees beside VQF: `python -m benchmarks.orientation [FOLDER ...]`.

A folder is one set of recordings: BROAD's .mat files, or .npz files of t, gyro, accel, mag, quat and scored. With no
folder, the sets are simulated.
"""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import vqf
from scipy.io import loadmat
from scipy.spatial.transform import Rotation

import kalmanac as km


def scores(t: np.ndarray, readings: list[np.ndarray], truth: np.ndarray, scored: np.ndarray) -> Iterator[float]:
    """Causally and then offline: our error, VQF's, the percentage of rows within three of our deviations, and the RMS
    of our error over our deviation. With no magnetometer the error is the tilt's.
    """
    readings = [np.ascontiguousarray(x, float) for x in readings if np.isfinite(x).all()]
    has_mag, dt = len(readings) == 3, (t[-1] - t[0]) / (len(t) - 1)
    scored = scored & np.isfinite(truth).all(axis=1)

    def errors(quaternion: np.ndarray) -> np.ndarray:
        found, true = (Rotation.from_quat(x[scored], scalar_first=True) for x in (quaternion, truth))
        miss = found * true.inv()
        return miss.magnitude() if has_mag else np.arccos(miss.apply([0, 0, 1])[:, 2].clip(-1, 1))

    peers = vqf.VQF(dt).updateBatch(*readings), vqf.offlineVQF(*[*readings, None][:3], dt)
    for causal, peer in zip((True, False), peers, strict=True):
        found = km.orientation(t, *readings, causal=causal)
        ours, theirs = errors(found.quaternion), errors(peer["quat9D" if has_mag else "quat6D"])
        yield from np.degrees(np.sqrt([np.mean(ours**2), np.mean(theirs**2)]))
        ratios = ours / np.linalg.norm(found.std[scored, : 2 + has_mag], axis=1)
        yield from (100 * np.mean(ratios < 3), np.sqrt(np.mean(ratios**2)))


def recorded(folder: Path) -> Iterator[Iterator[float]]:
    for m in (loadmat(path, squeeze_me=True) for path in folder.glob("*.mat")):
        t, readings = np.arange(len(m["imu_gyr"])) / m["sampling_rate"], [m["imu_gyr"], m["imu_acc"], m["imu_mag"]]
        yield scores(t, readings, m["opt_quat"], m["movement"].astype(bool))
    for d in map(np.load, folder.glob("*.npz")):
        yield scores(d["t"], [d["gyro"], d["accel"], d["mag"]], d["quat"], d["scored"])


def simulated(simulate: Callable[..., Any]) -> Iterator[Iterator[float]]:
    for log in (simulate(seed=seed) for seed in range(1000, 1010)):
        yield scores(log.t, log[1:4], log.truth.as_quat(scalar_first=True), log.t >= 10)


def simulations() -> dict[str, Iterator[Iterator[float]]]:
    tests = Path(__file__).parents[1] / "tests"
    sys.path += [str(tests), str(tests / "jobs" / "orientation")]
    imu, carriers = map(import_module, ["imu", "carriers"])
    sets = {case: simulated(partial(imu.simulate, case)) for case in imu.CASES}
    for kind in carriers.BODIES + carriers.FAULTS + carriers.LEFT_OUT:
        sets[kind.__name__] = simulated(partial(carriers.simulate, kind))
    return sets


if __name__ == "__main__":
    sets = {Path(x).name: recorded(Path(x)) for x in sys.argv[1:]} or simulations()
    for name, runs in sets.items():
        print("", name, *(f"{x:.2f}" for x in np.mean([list(run) for run in runs], axis=0)), "", sep=" | ")
