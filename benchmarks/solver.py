"""What the nonlinear solver costs, against the textbook filter and smoother: python -m benchmarks.solver"""

from collections.abc import Callable, Iterator
from time import process_time
from typing import Any, NamedTuple

import numpy as np

import kalmanac as km

ROWS = 100_000


class Case(NamedTuple):
    name: str
    model: km.Model
    y: np.ndarray
    t: np.ndarray
    inputs: dict[str, np.ndarray] | None = None


def size(series: int, rows: int) -> str:
    return f"{series:,} series of " * (series > 1) + f"{rows:,} rows"


def pendulum(series: int, rows: int) -> Case:
    def swing(x: np.ndarray) -> km.Gaussian:
        pull = -0.02 * 9.8 * np.sin(x[0])
        return km.Gaussian([x[0] + 0.02 * (x[1] + pull), 0.999 * x[1] + pull], std=[0.001, 0.02])

    model = km.Model(km.Gaussian([1.0, 0], std=0.1), swing, lambda x: km.Gaussian(np.sin(x[0]), std=0.1))
    t = np.arange(rows)
    return Case(f"pendulum, {size(series, rows)}", model, km.simulate(model, np.tile(t, (series, 1)), rng=0)[1], t)


def car(name: str, std: Any, rng: np.random.Generator) -> Case:
    motion, t = km.ConstantTurn(diffusion=[0.1, 0.001]), np.arange(ROWS) * 0.1
    heading = 1 + np.cumsum(0.02 * np.sin(t / 20))
    route = np.cumsum(np.column_stack([np.cos(heading), np.sin(heading)]), axis=0)
    model = km.Model(km.Gaussian(motion.State(0, 0, 10, 1, 0), std=std), motion, km.Position(std=1))
    return Case(f"car, {name} start, {size(1, ROWS)}", model, route + rng.normal(size=route.shape), t)


def beacons(series: int, rows: int, rng: np.random.Generator) -> Case:
    motion, t = km.ConstantVelocity(2, diffusion=0.02), np.arange(rows) * 0.25
    places = np.array([[0, 0], [20, 0], [20, 15], [0, 15.0]])[np.arange(rows) % 4]
    route = np.column_stack([10 + 6 * np.sin(t / 20), 7 + 5 * np.cos(t / 13)])
    y = np.hypot(*(route - places).T) + 0.1 * rng.normal(size=(series, rows))
    prior = km.Gaussian(motion.State(np.array([10, 7.5]), np.zeros(2)), std=[4, 4, 0.3, 0.3])
    model = km.Model(prior, motion, km.Range(at="place", std=0.1))
    return Case(f"beacons, vague start, {size(series, rows)}", model, y[..., None], t, {"place": places[None]})


def cases() -> Iterator[Case]:
    rng = np.random.default_rng(0)
    yield pendulum(1, ROWS)
    yield car("known", [1, 1, 0.3, 0.3, 0.1], rng)
    yield car("unknown", np.inf, rng)
    yield beacons(1, ROWS, rng)
    yield pendulum(2000, 100)
    yield beacons(200, 80, rng)


def seconds(verb: Callable[..., object], case: Case, method: km.Extended) -> float:
    """The least CPU time of four calls, of which the first compiles."""
    times = []
    for _ in range(4):
        start = process_time()
        verb(case.model, case.y, case.t, inputs=case.inputs, method=method)
        times.append(process_time() - start)
    return min(times)


def main() -> None:
    print("| Work | Filter | Times the textbook's | Smoother | Times the textbook's |\n" + "| --- " * 5 + "|")
    for case in cases():
        cells = []
        for verb in (km.filter, km.smooth):
            default, textbook = (seconds(verb, case, km.Extended(iterations=k)) for k in (None, 1))
            cells += [f"{1e3 * default:.0f} ms", f"{default / textbook:.1f}"]
        print(f"| {case.name.capitalize()} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
