"""Errors of `navigate` on the tests' simulated vehicles: `python -m benchmarks.navigation_vehicles [SEED]`."""

import sys
from importlib import import_module
from pathlib import Path

import numpy as np


def main(seed: int) -> None:
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests/jobs/navigation"))
    print("RMS and worst: the error in metres, then in deviations, then the height's and the yaw's in deviations")
    for vehicle in import_module("vehicles").VEHICLES:
        journey = vehicle(np.random.default_rng(seed))
        for mode in ("smoothed", "causal"):
            result = journey.navigate(causal=mode == "causal")
            errors = (result.error, result.deviations, result.height_deviations, result.yaw_deviations)
            print(f"{vehicle.__name__:11}{mode:9}", *(f"{np.sqrt(np.mean(x**2)):9.1f}{x.max():6.1f}" for x in errors))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 0)
