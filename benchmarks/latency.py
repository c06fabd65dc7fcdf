"""The CPU time of single `Live` calls, on simulated data: python -m benchmarks.latency."""

import os
import time
from collections.abc import Callable
from typing import Any

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np

import kalmanac as km

ROWS = 600
Case = tuple[km.Model, np.ndarray, list[dict[str, Any]]]


def beacons(wild: float = 0.0) -> Case:
    """Ranges to four beacons in turn, from an unknown start. A share `wild` of them are nonsense."""
    t, places = 0.1 * np.arange(ROWS), np.array([[0.0, 0], [20, 0], [20, 15], [0, 15]])[np.arange(ROWS) % 4]
    motion = km.ConstantVelocity(2, diffusion=0.1)
    model = km.Model(km.Gaussian(motion.State([0, 0], [0, 0]), std=np.inf), motion, km.Range(at="place", std=0.1))
    route = [10, 7] + 4 * np.c_[np.cos(0.2 * t), np.sin(0.2 * t)]
    rng = np.random.default_rng(0)
    y = np.hypot(*(route - places).T) + rng.normal(0, 0.1, ROWS)
    y = np.where(rng.random(ROWS) < wild, rng.uniform(0, 60, ROWS), y)
    return model, y, [{"place": place} for place in places]


def mirror() -> Case:
    """Ranges to two beacons, which never tell the route from its image. It outlasts the longest window."""
    model = beacons()[0]
    t, places = 0.1 * np.arange(4200), np.array([[0.0, 0], [20, 0]])[np.arange(4200) % 2]
    route = [10, 12] + 4 * np.c_[np.cos(0.2 * t), np.sin(0.2 * t)]
    y = np.hypot(*(route - places).T) + np.random.default_rng(0).normal(0, 0.1, len(t))
    return model, y, [{"place": place} for place in places]


def slam(count: int, wild: float = 0.0) -> Case:
    """A robot on a circle reads the range and bearing of unknown landmarks. A share `wild` name the wrong one."""

    def drive(s: np.ndarray) -> km.Gaussian:
        pose = s[:3] + np.array([0.2 * np.cos(s[2]), 0.2 * np.sin(s[2]), 0.02])
        return km.Gaussian(np.concatenate([pose, s[3:]]), std=np.r_[0.05, 0.05, 0.02, np.zeros(2 * count)])

    def look(s: np.ndarray, which: int) -> km.Gaussian:
        dx, dy = s[3 + 2 * which] - s[0], s[4 + 2 * which] - s[1]
        return km.Gaussian([np.hypot(dx, dy), np.arctan2(dy, dx) - s[2]], std=[0.2, 0.02])

    rng = np.random.default_rng(0)
    start = np.r_[1, 0, 0, rng.uniform(-40, 40, 2 * count)]
    which = (2 * count * np.arange(ROWS) // ROWS + np.arange(ROWS) % 2) % count  # two at a time, and twice round
    _, y = km.simulate(
        km.Model(km.Gaussian(start, std=0), drive, look), np.arange(ROWS), inputs={"which": which}, rng=0
    )
    which = np.where(rng.random(ROWS) < wild, rng.integers(count, size=ROWS), which)
    prior = km.Gaussian(np.r_[start[:3], np.zeros(2 * count)], std=np.r_[0, 0, 0, np.full(2 * count, np.inf)])
    return km.Model(prior, drive, look), y, [{"which": int(j)} for j in which]


def times(case: Case, method: km.Extended) -> np.ndarray:
    """Milliseconds for each `update`, which also predicts."""
    model, y, inputs = case
    live, taken = km.Live(model, method), []
    step = 0.1 if isinstance(model.motion, km.ConstantVelocity) else 1
    for k, (z, given) in enumerate(zip(y, inputs, strict=True)):
        began = time.process_time()
        live.update(z, t=step * k, **given)
        taken.append(time.process_time() - began)
    return 1e3 * np.array(taken)


CASES: dict[str, Callable[[], Case]] = {
    "beacons": beacons,
    "beacons, a fifth wild": lambda: beacons(0.2),
    "two beacons": mirror,
    "SLAM, 15 landmarks": lambda: slam(15),
    "SLAM, 15 landmarks, a fifth wild": lambda: slam(15, 0.2),
    "SLAM, 50 landmarks": lambda: slam(50),
    "SLAM, 50 landmarks, a fifth wild": lambda: slam(50, 0.2),
}

if __name__ == "__main__":
    for name, make in CASES.items():
        case = make()
        for method in (km.Extended(), km.Extended(iterations=1)):
            first = times(case, method)
            later = times(case, method)[4:]  # a new Live's first calls trace
            print(f"{name}, {method}: median {np.median(later):.3f} ms, longest {later.max():.2f} ms, ", end="")
            print(f"and {first.max():.0f} ms while compiling")
