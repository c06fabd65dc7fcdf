"""Simulates a drive through town as a phone would log it. `python examples/drive.py` writes drive.csv beside itself."""

from pathlib import Path

import numpy as np
import pandas as pd
import pymap3d

TICKS = 10  # simulation steps in a second


def route(seconds, rng, top_speed=14.0, parked=0):
    """East and north in metres, (2, seconds): straights, right-angle corners and stops, after `parked` seconds."""
    leg = 25 * TICKS
    count = seconds * TICKS
    speed = np.repeat(top_speed * rng.choice([0, 0.5, 1, 1], count // leg + 1), leg)[:count]
    speed[: parked * TICKS] = 0
    heading = np.repeat(np.cumsum(rng.choice([0, 0, 1, -1], count // leg + 2)) * np.pi / 2, leg)[leg // 2 :][:count]
    ease = np.full(7 * TICKS + 1, 1 / (7 * TICKS + 1))
    speed, heading = (np.convolve(np.pad(a, len(ease) // 2, "edge"), ease, "valid") for a in (speed, heading))
    return np.cumsum([speed * np.sin(heading), speed * np.cos(heading)], axis=1)[:, ::TICKS] / TICKS


def gps_error(seconds, rng, noise=3.0, drift=2.0):
    """Metres east and north, (2, seconds): white noise, and a drift that forgets itself in about a minute."""
    kept = np.exp(-1 / 60)
    slow = drift * rng.standard_normal((2, seconds))
    for k in range(1, seconds):
        slow[:, k] = kept * slow[:, k - 1] + np.sqrt(1 - kept**2) * slow[:, k]
    return slow + noise * rng.standard_normal((2, seconds))


def log(metres, origin=(48.1, 11.5)):
    """Positions around an origin as a table of time, lat and lon, one row a second."""
    lat, lon, _ = pymap3d.enu2geodetic(*metres, 0, *origin, 0)
    time = pd.date_range("2024-05-04 09:00", periods=len(lat), freq="s").strftime("%Y-%m-%dT%H:%M:%SZ")
    return pd.DataFrame({"time": time, "lat": lat.round(7), "lon": lon.round(7)})


def example():
    """The shipped drive and its truth: ten minutes, with six spikes and a tunnel."""
    rng = np.random.default_rng(7)
    truth, error = route(600, rng), gps_error(600, rng)
    error[:, [0, 95, 96, 260, 410, 555]] += rng.choice([-1, 1], (2, 6)) * rng.uniform(40, 150, (2, 6))
    fixes = log(truth + error).assign(source="simulated")
    fixes.loc[330:339, ["lat", "lon"]] = np.nan
    return fixes, log(truth)


if __name__ == "__main__":
    example()[0].to_csv(Path(__file__).with_suffix(".csv"), index=False, lineterminator="\n")
