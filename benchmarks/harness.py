"""What a workload is, and how one is timed."""

import statistics
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Race:
    """Two ways to one answer. Each does the whole job when called; its data and its set-up are ready beforehand."""

    ours: Callable[[], Any]
    peer: Callable[[], Any]
    tolerance: float = 1e-6  # absolute, on every number returned


@dataclass(frozen=True)
class Workload:
    title: str
    packages: tuple[str, ...]  # the peer's distribution, then any that it runs on
    prepare: Callable[[np.random.Generator], Race]


WORKLOADS: dict[str, Workload] = {}


def workload(name: str, title: str, *packages: str, **options: object) -> Callable:
    """Register `prepare(rng, **options) -> Race` as a row of the table. Stack it for variants."""

    def register(prepare: Callable[..., Race]) -> Callable[..., Race]:
        WORKLOADS[name] = Workload(title, packages, lambda rng: prepare(rng, **options))
        return prepare

    return register


def measure(race: Race, repeats: int) -> tuple[float, float]:
    """Median seconds of ours and of the peer. Raises AssertionError if their answers differ."""
    # This first call is also where each side compiles.
    np.testing.assert_allclose(race.ours(), race.peer(), rtol=0, atol=race.tolerance, equal_nan=False)
    # The sides take turns, so that a busy spell of the machine falls on both.
    turns = [[timeit.timeit(side, "gc.enable()", number=1) for side in (race.ours, race.peer)] for _ in range(repeats)]
    ours, peer = map(statistics.median, zip(*turns, strict=True))
    return ours, peer
