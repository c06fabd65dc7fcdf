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

    def _each(self, function: Callable[..., Any], *arguments: Any) -> tuple[Any, ...]:
        return dask.compute(*self.chunks.map(_ask, cloudpickle.dumps((self.settings, function, arguments))))

    def has_readings(self) -> bool:
        return any(self._each(Likelihood.has_readings))

    def of(self, models: list[Model]) -> np.ndarray:
        return np.sum(self._each(Likelihood.of, models), axis=0)

    def raise_breakdown(self) -> None:
        self._each(Likelihood.raise_breakdown)


def _ask(chunk: Chunk, job: bytes) -> Any:
    (first, method, gate), function, arguments = pickle.loads(job)
    with np.errstate(all="ignore"):
        return function(Likelihood(first, chunk.timeline(first), method, gate), *arguments)
