"""How honest `smooth_table` is on simulated columns: `python -m benchmarks.columns`.

Each line gives the share of rows within 1.96 `std`, and the RMS of error over `std`, over all the signals.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter1d
from scipy.signal import butter, lfilter

import kalmanac as km

Draw = Callable[[np.random.Generator, int], np.ndarray]
WARM_UP = 500  # rows


def filtered(numerator: np.ndarray | list[float], denominator: np.ndarray | list[float]) -> Draw:
    return lambda rng, rows: lfilter(numerator, denominator, rng.normal(size=rows + WARM_UP))[WARM_UP:]


def lasting(rows: float) -> Draw:
    kept = np.exp(-1 / rows)
    return filtered([np.sqrt(1 - kept**2)], [1, -kept])


def interpolated(rng: np.random.Generator, rows: int) -> np.ndarray:
    return np.interp(np.arange(rows) / 3, np.arange(rows), rng.normal(size=rows))


SIGNALS: dict[str, Draw] = {
    "walk": lambda rng, rows: 0.15 * rng.normal(size=rows).cumsum(),
    "swing": lambda rng, rows: 60 * gaussian_filter1d(rng.normal(size=rows), 60, mode="wrap"),
    "steps": lambda rng, rows: (8 * rng.normal(size=rows) * (rng.random(rows) < 0.005)).cumsum(),
    "ramps": lambda rng, rows: 0.05 * np.abs((np.arange(rows) + rng.uniform(0, 700)) % 700 - 350),
}
NOISES: dict[str, Draw] = {
    "White": lambda rng, rows: rng.normal(size=rows),
    "Lasts 4 rows": lasting(4),
    "Lasts 15 rows": lasting(15),
    "A running mean of 5 rows": filtered(np.ones(5) / 5**0.5, [1]),
    "Heavy-tailed, and swelling": lambda rng, rows: rng.standard_t(4, rows) * np.geomspace(0.3, 2, rows),
    "White, plus as much that lasts 8 rows": lambda rng, rows: rng.normal(size=rows) + lasting(8)(rng, rows),
    "Through a Butterworth filter at a tenth of the rate": filtered(*butter(2, 0.2)),
    "Read at a third of the rate, and interpolated": interpolated,
    "Through two smoothers of 2 rows each": filtered([1], [1, -1.2, 0.36]),
    "Pink, up to 32 rows": lambda rng, rows: sum(lasting(2.0**k)(rng, rows) for k in range(-1, 6, 2)) / 2,
}


def ratios(signal: Draw, noise: Draw, rows: int, causal: bool, seed: int) -> np.ndarray:
    rng = np.random.default_rng(seed)
    truth = 20 + signal(rng, rows)
    found = km.smooth_table(pd.DataFrame({"time": np.arange(rows), "v": truth + noise(rng, rows)}), causal=causal)
    return ((found.v - truth) / found.v_std).dropna().to_numpy()


if __name__ == "__main__":
    for name, noise in NOISES.items():
        cells = []
        for rows, causal in [(200, False), (200, True), (2000, False), (2000, True)]:
            runs = [
                ratios(signal, noise, rows, causal, seed) for signal in SIGNALS.values() for seed in range(100, 104)
            ]
            cells.append(f"{np.mean(abs(z := np.concatenate(runs)) < 1.96):.0%}, {np.sqrt(np.mean(z**2)):.1f}")
        print("", name, *cells, "", sep=" | ")
