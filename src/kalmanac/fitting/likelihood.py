"""The likelihood that `fit` climbs, for readings in memory."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Protocol

import numpy as np

from ..engine.method import Gate, Method
from ..errors import DataError, ModelError
from ..run.each import ModelPerSeries, as_one
from ..timeline.excerpt import of_series
from ..timeline.timeline import Feed, Timeline
from .unknowns import Unknowns

_BATCH = 64  # models alive at once
_WILD, _JUMP = 0.9999, 1 - 1e-12  # gates: one that costs sound readings nothing, and one that they never come near
_MOST_COPIED = 1 << 24  # numbers of the readings, where series are laid out again for each of their points


class Objective(Protocol):
    """What `fit` needs of a likelihood, wherever the readings are. `LocalLikelihood` explains each member."""

    is_traced: bool
    is_exact: bool
    is_linear: bool
    gate: Gate

    def logliks(self, numbers: np.ndarray, series: np.ndarray | None = None) -> np.ndarray: ...

    def slopes(self, numbers: np.ndarray, series: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]: ...

    def centre_on(self, numbers: np.ndarray) -> bool: ...

    def filtered(self, numbers: np.ndarray) -> float: ...

    def has_readings(self) -> bool: ...

    def without_wild_readings(self, numbers: np.ndarray) -> Objective: ...


class LocalLikelihood:
    """`numbers` are K vectors of parameters. Each is for all the series together, or else for its one of `series`.

    It `is_traced` if `build` need not be called again, and `is_exact` if it has slopes.
    """

    def __init__(self, unknowns: Unknowns, timeline: Timeline, method: Method, gate: Gate) -> None:
        self.family, self.timeline, self.method, self.gate = unknowns.family, timeline, method, gate
        self.unknowns = unknowns
        self.reference: np.ndarray | None = None
        self.is_linear = method.prepare(self.family.first, timeline, gate).is_linear  # a fault here is an error
        self.traced = method.family_likelihood(self.family, unknowns.numbers(unknowns.start), timeline, gate)
        self.is_traced, self.is_exact = self.traced is not None, self.traced is not None and self.traced.is_exact

    def has_readings(self) -> bool:
        return any(not np.isnan(feed.values).all() for feed in self.timeline.feeds.values())

    def logliks(self, numbers: np.ndarray, series: np.ndarray | None = None) -> np.ndarray:
        """NaN where the model breaks down."""
        if (traced := self.traced) is not None:
            parts = [traced.logliks(*each, self.reference) for each in self._parts(numbers, series)]
            return self._joined(parts, series)
        found = np.full(len(numbers), np.nan)
        for low in range(0, len(numbers), _BATCH):
            models = {}
            for i in range(low, min(low + _BATCH, len(numbers))):
                try:
                    models[i] = self.family.model(numbers[i])
                except (ValueError, ArithmeticError):  # outside the range in which the model makes sense
                    continue
            found[list(models)] = self.method.logliks(list(models.values()), self.timeline, self.gate, self.reference)
        return found

    def slopes(self, numbers: np.ndarray, series: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The log-likelihoods, and their slopes, which are NaN where they cannot be had exactly."""
        if self.traced is None or not self.is_exact:
            return self.logliks(numbers, series), np.full(numbers.shape, np.nan)
        parts = [self.traced.slopes(*each, self.reference) for each in self._parts(numbers, series)]
        return self._joined([x for x, _ in parts], series), self._joined([x for _, x in parts], series)

    def _parts(self, numbers: np.ndarray, series: np.ndarray | None) -> Iterator[tuple[Timeline, np.ndarray]]:
        timeline = self.timeline
        if timeline.series == 1:
            yield timeline, numbers
        elif series is None:
            yield from ((timeline, each[None]) for each in numbers)
        else:
            size = 1 + _MOST_COPIED // sum(feed.values[0].size + 1 for feed in timeline.feeds.values())
            for low in range(0, len(numbers), size):
                yield of_series(timeline, series[low : low + size]), numbers[low : low + size]

    def _joined(self, parts: list[np.ndarray], series: np.ndarray | None) -> np.ndarray:
        is_summed = series is None and self.timeline.series > 1
        return np.array([part.sum(axis=0) for part in parts]) if is_summed else np.concatenate(parts)

    def centre_on(self, numbers: np.ndarray) -> bool:
        """Prepare for parameters near these. Returns whether that changes their likelihood."""
        if not self.is_linear:
            self.reference = self.method.reference(self.family.model(numbers), self.timeline, self.gate, self.reference)
        return self.reference is not None

    def without_wild_readings(self, numbers: np.ndarray) -> LocalLikelihood:
        """Of all but the wild readings, as judged at one vector of parameters or one for each series.

        A gate also cuts off the tails of the sound ones, which are taken back. What is left of it only follows jumps.
        """
        models = ModelPerSeries(self.family, numbers)
        model, method = as_one(models if len(models) > 1 else models[0], self.method)
        reports, feeds = method.prepare(model, self.timeline, _widened(self.gate, _WILD)).innovations(self.timeline), {}
        for name, feed in self.timeline.feeds.items():
            values = np.where(reports[name][1]["accepted"][..., None], feed.values, np.nan)
            feeds[name] = Feed(values, feed.bounds, feed.inputs)
        return LocalLikelihood(
            self.unknowns, replace(self.timeline, feeds=feeds), self.method, _widened(self.gate, _JUMP)
        )

    def filtered(self, numbers: np.ndarray) -> float:
        """The log-likelihood that `filter` reports. If the model breaks down, the error names the row."""
        run = self.method.prepare(self.family.model(numbers), self.timeline, self.gate)
        return float(run.estimate(self.timeline, "filter").loglik.sum())


def _widened(gate: Gate, least: float) -> Gate:
    return {name: max(x, least) for name, x in gate.items()} if isinstance(gate, dict) else gate and max(gate, least)


def require_readings(objective: Objective) -> None:
    if not objective.has_readings():
        raise DataError("y has no readings, so there is nothing to fit")


def raise_breakdown(objective: Objective, numbers: np.ndarray) -> None:
    objective.filtered(numbers)
    raise ModelError("the readings are impossible under the model at the starting values: give it some noise")
