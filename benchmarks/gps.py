"""The error of GPS tracks, and whether `position_std` covers it: `python -m benchmarks.gps [FOLDER ...]`.

A folder holds fixes.csv and truth.csv, with time, lat and lon in the same rows. With no folder, the tracks are
simulated. A line gives the RMS error of the raw fixes in metres. Then, smoothed and causally, it gives our error, the
share of rows whose 95% region holds the truth, and the median error over what `position_std` leads one to expect.
"""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pymap3d

import kalmanac as km

from .gps_scenes import HELD_OUT, ORIGIN, SCENES, Scene

RADIUS_95, RADIUS_50 = 2.448, 1.177  # deviations


def errors(scene: Scene, causal: bool) -> np.ndarray:
    """For each row with a fix: its error, ours and `position_std`."""
    fixes = scene.table()
    found = km.smooth_table(fixes, causal=causal)
    lat, lon, _ = pymap3d.enu2geodetic(*scene.truth, 0, *ORIGIN, 0)
    raw, ours = (
        np.hypot(*pymap3d.geodetic2enu(*x[["lat", "lon"]].to_numpy().T, 0, lat, lon, 0)[:2]) for x in (fixes, found)
    )
    return np.array([raw, ours, found.position_std])[:, np.isfinite(raw)]


def scores(scenes: list[Scene]) -> Iterator[str]:
    for causal in (False, True):
        raw, ours, std = np.hstack([errors(scene, causal) for scene in scenes])
        if not causal:
            yield f"{np.sqrt(np.mean(raw**2)):.2f}"
        yield f"{np.sqrt(np.mean(ours**2)):.2f}"
        yield f"{np.mean(ours < RADIUS_95 * std):.0%}, {np.median(ours / std) / RADIUS_50:.1f}"


def recorded(folder: Path) -> Scene:
    fixes, truth = (pd.read_csv(folder / f"{name}.csv") for name in ("fixes", "truth"))
    time, origin = pd.to_datetime(fixes.time), truth[["lat", "lon"]].to_numpy()[0]
    flat = (np.array(pymap3d.geodetic2enu(*x[["lat", "lon"]].to_numpy().T, 0, *origin, 0)[:2]) for x in (truth, fixes))
    return Scene((time - time[0]).dt.total_seconds().to_numpy(), *flat)


def thinned(scene: Scene) -> list[Scene]:
    """A fix every 10 s, from four different starts."""
    every = round(10 / np.median(np.diff(scene.t)))
    return [scene.take(slice(every * k // 4, None, every)) for k in range(4)]


def reversed_and_uneven(scene: Scene) -> list[Scene]:
    """Driven backwards, with three fixes in four lost at random."""
    back = scene._replace(t=scene.t[-1] - scene.t).take(slice(None, None, -1))
    return [back.take(np.random.default_rng(seed).random(len(back.t)) < 0.25) for seed in range(4)]


def noised(scene: Scene) -> list[Scene]:
    """With 4 m more of heavy-tailed noise."""
    return [scene._replace(fixes=scene.fixes + 4 * np.random.default_rng(0).standard_t(4, scene.fixes.shape))]


VARIANTS: dict[str, Callable[[Scene], list[Scene]]] = {
    "": lambda scene: [scene],
    ", every 10 s": thinned,
    ", reversed and uneven": reversed_and_uneven,
    ", noised": noised,
}

if __name__ == "__main__":
    recordings = {Path(x).name: recorded(Path(x)) for x in sys.argv[1:]}
    sets = {name + suffix: vary(scene) for suffix, vary in VARIANTS.items() for name, scene in recordings.items()}
    for name, make in {} if sets else (SCENES | HELD_OUT).items():
        sets[name] = [make(np.random.default_rng(seed)) for seed in range(1000, 1010)]
    for name, scenes in sets.items():
        print("", name, *scores(scenes), "", sep=" | ")
