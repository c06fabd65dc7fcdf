"""Fitting to the chunks of a Dask array: one likelihood that is summed over them, or a fit for each series."""

from __future__ import annotations

import copy
import pickle
from collections.abc import Callable
from operator import attrgetter
from typing import Any

import cloudpickle
import dask
import numpy as np

from ..engine.method import Gate, Method
from ..fitting.likelihood import LocalLikelihood
from ..fitting.maximum import Maxima, joined, maximise_each, quietly
from ..fitting.unknowns import Unknowns
from .chunks import Chunk, Chunks


class SummedLikelihood:
    """As `LocalLikelihood`. Each call is one pass over the chunks, from which only a few numbers come back."""

    is_traced = False  # a worker keeps nothing between passes

    def __init__(self, unknowns: Unknowns, chunks: Chunks, method: Method, gate: Gate) -> None:
        self.chunks, self.gate = chunks, gate
        self.settings = (unknowns, method.seeded(), gate)
        self.centre: np.ndarray | None = None
        self.gated_at: np.ndarray | None = None  # the parameters at which the gate has chosen the readings for good
        self.is_exact, self.is_linear = self._each(attrgetter("is_exact", "is_linear"))[0]

    def _each(self, function: Callable[..., Any], *arguments: Any) -> tuple[Any, ...]:
        job = cloudpickle.dumps((self.settings, self.gated_at, self.centre, function, arguments))
        return dask.compute(*self.chunks.map(_ask, job))

    def has_readings(self) -> bool:
        return any(self._each(LocalLikelihood.has_readings))

    def logliks(self, numbers: np.ndarray, series: np.ndarray | None = None) -> np.ndarray:
        return np.sum(self._each(LocalLikelihood.logliks, numbers), axis=0)

    def slopes(self, numbers: np.ndarray, series: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        logliks, slopes = zip(*self._each(LocalLikelihood.slopes, numbers), strict=True)
        return np.sum(logliks, axis=0), np.sum(slopes, axis=0)

    def centre_on(self, numbers: np.ndarray) -> bool:
        was_centred = self.centre is not None
        self.centre = None
        if is_centred := any(self._each(LocalLikelihood.centre_on, numbers)):
            self.centre = numbers
        return is_centred or was_centred

    def without_wild_readings(self, numbers: np.ndarray) -> SummedLikelihood:
        twin = copy.copy(self)
        twin.gate, twin.gated_at = None, numbers
        return twin

    def filtered(self, numbers: np.ndarray) -> float:
        return sum(self._each(LocalLikelihood.filtered, numbers))


@quietly()
def _ask(chunk: Chunk, job: bytes) -> Any:
    (unknowns, method, gate), gated_at, centre, function, arguments = pickle.loads(job)
    likelihood = LocalLikelihood(unknowns, chunk.timeline(unknowns.family.first), method, gate)
    if gated_at is not None:
        likelihood = likelihood.without_wild_readings(gated_at)
    if centre is not None:
        likelihood.centre_on(centre)
    return function(likelihood, *arguments)


def maximise_each_chunk(unknowns: Unknowns, chunks: Chunks, method: Method, gate: Gate) -> Maxima:
    return joined(dask.compute(*chunks.map(_maximise_each, cloudpickle.dumps((unknowns, method.seeded(), gate)))))


def _maximise_each(chunk: Chunk, job: bytes) -> Maxima:
    unknowns, method, gate = pickle.loads(job)
    maxima = maximise_each(unknowns, chunk.timeline(unknowns.family.first), method, gate, lambda: None)
    maxima.examined()
    return maxima
