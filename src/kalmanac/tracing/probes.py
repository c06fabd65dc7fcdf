"""The states and rows at which a function is tried on numbers."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..model.space import Space
from .expression import Examples

ProbeArguments = dict[str, np.ndarray]
ROWS = 12


class Probe(NamedTuple):
    state: np.ndarray
    arguments: ProbeArguments

    @property
    def flat(self) -> list[float]:
        """In the order of an expression's leaves."""
        return np.concatenate([self.state, *map(np.ravel, self.arguments.values())]).tolist()


def _is_usable(name: str, value: np.ndarray) -> bool:
    return bool(np.isfinite(value).all() and (name != "dt" or value > 0))


def first_usable(name: str, example: np.ndarray) -> np.ndarray:
    return next((np.array(x) for x in example[0, :1000] if _is_usable(name, x)), np.ones(example.shape[2:]))


def first_probes(space: Space, point: np.ndarray, examples: Examples) -> list[Probe]:
    """Beside a plausible state and then at it, on the first row."""
    arguments = {name: first_usable(name, example) for name, example in examples.items()}
    return [Probe(space.beside(point), arguments), Probe(point.copy(), arguments)]


def spread_probes(first: Probe, examples: Examples, count: int = ROWS) -> Iterator[Probe]:
    """At rows spread over a run, and over its series."""
    count = min(count, max((len(x) * x.shape[1] for x in examples.values()), default=0))
    for k in range(1, count):
        arguments = dict(first.arguments)
        for name, x in examples.items():
            if x.size and _is_usable(name, value := x[k % len(x), k * (x.shape[1] - 1) // (count - 1)]):
                arguments[name] = np.array(value)
        yield Probe(first.state, arguments)


def wandering_probes(space: Space, first: Probe, thresholds: list[float], count: int) -> Iterator[Probe]:
    """Far and wide, with some numbers at or beside those that a function compares things with. Always the same ones."""
    rng = np.random.default_rng(0)
    marks = np.array([0.0, 1.0, *filter(math.isfinite, thresholds)])

    def moved(values: np.ndarray, scale: float) -> np.ndarray:
        shape = np.shape(values)
        near = rng.choice(marks, shape) * rng.choice([1, 1, 0.9, 1.1, -1.1, 2.3], shape)
        return np.choose(rng.integers(3, size=shape), [values, values + scale * rng.normal(size=shape), near])

    for k in range(count):
        scale = 3.0 ** (k % 5 - 1)
        arguments = {name: np.array(moved(x, scale)) for name, x in first.arguments.items()}
        if all(_is_usable(name, x) for name, x in arguments.items()):
            flat = space.size == space.dims
            state = moved(first.state, scale) if flat else space.plus(first.state, moved(np.zeros(space.dims), scale))
            yield Probe(state, arguments)
