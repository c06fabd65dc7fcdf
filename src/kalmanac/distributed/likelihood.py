"""The likelihood that `fit` climbs, summed over the chunks of a Dask array."""

import pickle
from collections.abc import Callable
from typing import Any

import cloudpickle
import dask
import numpy as np

from ..engine.method import Gate, Method
from ..fitting.likelihood import Likelihood
from ..model.model import Model
from .chunks import Chunk, Chunks, seeded


class SummedLikelihood:
    """As `Likelihood`. Each call is one pass over the chunks, from which only a few numbers come back."""

    def __init__(self, first: Model, chunks: Chunks, method: Method, gate: Gate) -> None:
        self.chunks, self.settings = chunks, (first, seeded(method), gate)
        self.centre: Model | None = None

    def _each(self, function: Callable[..., Any], *arguments: Any) -> tuple[Any, ...]:
        return dask.compute(
            *self.chunks.map(_ask, cloudpickle.dumps((self.settings, self.centre, function, arguments)))
        )

    def has_readings(self) -> bool:
        return any(self._each(Likelihood.has_readings))

    def of(self, models: list[Model]) -> np.ndarray:
        return np.sum(self._each(Likelihood.of, models), axis=0)

    def raise_breakdown(self) -> None:
        self._each(Likelihood.raise_breakdown)

    def centre_on(self, model: Model) -> bool:
        was_centred, self.centre = self.centre is not None, None
        if is_centred := any(self._each(Likelihood.centre_on, model)):
            self.centre = model
        return is_centred or was_centred

    def filtered(self, model: Model) -> float:
        return sum(self._each(Likelihood.filtered, model))


def _ask(chunk: Chunk, job: bytes) -> Any:
    (first, method, gate), centre, function, arguments = pickle.loads(job)
    with np.errstate(all="ignore"):
        likelihood = Likelihood(first, chunk.timeline(first), method, gate)
        if centre is not None:  # a worker keeps nothing between passes, so it finds its paths again
            likelihood.centre_on(centre)
        return function(likelihood, *arguments)
