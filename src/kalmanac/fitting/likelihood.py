"""The likelihood that `fit` climbs, for readings in memory."""

from typing import Protocol

import numpy as np

from ..engine.method import Gate, Method
from ..model.model import Model
from ..timeline.timeline import Timeline


class Objective(Protocol):
    """What `fit` needs of a likelihood, wherever the readings are. `Likelihood` explains each method."""

    def has_readings(self) -> bool: ...

    def of(self, models: list[Model]) -> np.ndarray: ...

    def raise_breakdown(self) -> None: ...

    def centre_on(self, model: Model) -> bool: ...

    def filtered(self, model: Model) -> float: ...


class Likelihood:
    """`first` is the model at the starting values, in which a fault is an error and not a bad point."""

    def __init__(self, first: Model, timeline: Timeline, method: Method, gate: Gate) -> None:
        self.timeline, self.method, self.gate = timeline, method, gate
        self.reference: np.ndarray | None = None
        self.run = method.prepare(first, timeline, gate)

    def has_readings(self) -> bool:
        return any(not np.isnan(feed.values).all() for feed in self.timeline.feeds.values())

    def of(self, models: list[Model]) -> np.ndarray:
        """Each model's log-likelihood, summed over the series, or NaN where it breaks down."""
        return self.method.logliks(models, self.timeline, self.gate, self.reference)

    def centre_on(self, model: Model) -> bool:
        """Prepare for models near this one. Returns whether that changes their likelihood."""
        self.reference = self.method.reference(model, self.timeline, self.gate, self.reference)
        return self.reference is not None

    def filtered(self, model: Model) -> float:
        """The log-likelihood that `filter` reports."""
        return self.method.prepare(model, self.timeline, self.gate).estimate(self.timeline, "filter").loglik.sum()

    def raise_breakdown(self) -> None:
        """If the first model breaks down, raise the error that names the row and the function."""
        self.run.estimate(self.timeline, "filter")
