"""`filter` and `smooth` on Dask arrays."""

from __future__ import annotations

import operator
import pickle
from collections.abc import Callable
from functools import cached_property, partial
from threading import Lock
from typing import Any

import cloudpickle
import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed
from numpy.typing import DTypeLike

from ..engine.method import Gate, Method
from ..engine.run import Task
from ..errors import ModelError
from ..model.distribution import Distribution, probability
from ..model.model import Model
from ..model.space import Space
from ..model.switching import Switching
from ..run.trajectory import Trajectory
from ..run.verbs import run_on
from .chunks import Chunk, Chunks


class ChunkResult:
    """One chunk's run, which all the outputs read."""

    def __init__(self, path: Trajectory) -> None:
        self.path, self.lock = path, Lock()  # a trajectory computes on demand, and Dask reads it from many threads

    def read(self, field: str | None, reader: Callable[[Trajectory], object]) -> Any:
        with self.lock:
            return reader(self.path if field is None else self.path[field])

    def __reduce__(self) -> tuple[object, ...]:
        return ChunkResult, (self.path,)

    def __sizeof__(self) -> int:
        """Roughly, for Dask to decide what to move and what to spill."""
        return self.path.mean.nbytes * (2 + self.path.space.dims)


def _run(chunk: Chunk, job: bytes) -> ChunkResult:
    task, model, method, gate = pickle.loads(job)
    return ChunkResult(run_on(chunk.timeline(model), task, method.read(model), method, gate))


def run_lazily(task: Task, model: Model, chunks: Chunks, method: Method, gate: Gate) -> LazyTrajectory:
    """The model is pickled now, so that what its functions refer to may change before the result is computed."""
    method = method.seeded()
    job = cloudpickle.dumps((task, model, method, gate))
    if not chunks.has_lazy_inputs:
        method.prepare(model, chunks.outline, gate)  # a faulty model is an error here, and not on a worker
    extras = method.extras()
    if isinstance(model.motion, Switching):
        extras["modes"] = (len(model.motion.motions),)
    return LazyTrajectory(chunks, chunks.map(_run, job), model.prior.space, extras)


class LazyTrajectory:
    """A `Trajectory` of many series whose arrays are Dask arrays, chunked over series.

    Arrays that are computed together, as by `dask.compute(path.mean, path.std)`, share one pass over the readings.
    """

    def __init__(
        self,
        chunks: Chunks,
        runs: list[Delayed],
        space: Space,
        extras: dict[str, tuple[int, ...]],
        field: str | None = None,
    ) -> None:
        self.space, self._field = space, field
        self._chunks, self._runs, self._extras = chunks, runs, extras

    def _each(self, reader: Callable[[Trajectory], object]) -> list[Delayed]:
        return [dask.delayed(ChunkResult.read)(run, self._field, reader) for run in self._runs]

    def _joined(self, blocks: list[Delayed], *shape: int, dtype: DTypeLike = float) -> da.Array:
        sized = zip(blocks, self._chunks.sizes, strict=True)
        return da.concatenate([da.from_delayed(block, (size, *shape), dtype) for block, size in sized])

    def _array(self, name: str, *shape: int) -> da.Array:
        return self._joined(self._each(operator.attrgetter(name)), *shape)

    def _vectors(self, size: int) -> tuple[int, ...]:
        return (len(self),) if self.space.scalar else (len(self), size)

    @cached_property
    def t(self) -> da.Array:
        """(S, T), as numbers or as datetimes in UTC."""
        kind = self._chunks.outline.clock.times(self._chunks.outline.t).dtype
        blocks = self._each(partial(_times, kind))
        return self._joined(blocks, len(self), dtype=kind)

    @cached_property
    def mean(self) -> da.Array:
        """(S, T, n), or (S, T) for a scalar state."""
        return self._array("mean", *self._vectors(self.space.size))

    @cached_property
    def var(self) -> da.Array:
        return self._array("var", *self._vectors(self.space.dims))

    @cached_property
    def std(self) -> da.Array:
        return da.sqrt(self.var)

    @cached_property
    def cov(self) -> da.Array:
        """(S, T, n, n)."""
        return self._array("cov", len(self), self.space.dims, self.space.dims)

    @cached_property
    def loglik(self) -> da.Array:
        """(S,)."""
        return self._array("loglik")

    @cached_property
    def converged(self) -> da.Array:
        """(S,)."""
        return self._joined(self._each(operator.attrgetter("converged")), dtype=bool)

    def interval(self, p: float = 0.95) -> tuple[da.Array, da.Array]:
        """For each component, the bounds of the central interval that holds probability p."""
        if self.space.size != self.space.dims:
            raise ModelError("a rotation has no interval: take the other fields by name, or read its std")
        pairs: list[Any] = self._each(operator.methodcaller("interval", float(probability(p, "p"))))
        low, high = (self._joined([pair[i] for pair in pairs], *self._vectors(self.space.dims)) for i in (0, 1))
        return low, high

    def to_delayed(self) -> list[Delayed]:
        """Each chunk's ordinary `Trajectory`, as a `dask.delayed` value."""
        return self._each(_itself)

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and self._field is None and name in self._extras:
            return self._array(name, len(self), *self._extras[name])
        if not name.startswith("_") and hasattr(Trajectory, name):
            raise AttributeError(f"a lazy trajectory has no {name}: take it from each chunk of path.to_delayed()")
        return object.__getattribute__(self, name)

    def __len__(self) -> int:
        return self._chunks.outline.rows

    def __getitem__(self, key: str | tuple[int, int]) -> LazyTrajectory | Delayed:
        """A field's lazy trajectory, or for `path[s, k]` that belief as a `dask.delayed` value."""
        if isinstance(key, str):
            return LazyTrajectory(self._chunks, self._runs, self.space.field(key)[1], self._extras, key)
        if not isinstance(key, tuple):
            raise TypeError("index a trajectory of many series by a field's name, or by series and row: path[s, k]")
        series, row = range(self._chunks.series)[key[0]], range(len(self))[key[1]]
        part = int(np.searchsorted(self._chunks.edges, series, "right")) - 1
        reader = partial(_belief, series - self._chunks.edges[part], row)
        return dask.delayed(ChunkResult.read)(self._runs[part], self._field, reader)

    def __repr__(self) -> str:
        labels = ", ".join([self._field] if self._field else [field.name for field in self.space.fields])
        return f"LazyTrajectory({self._chunks.series} series of {len(self)} rows of {labels}, chunks={len(self._runs)})"


def _times(dtype: np.dtype, path: Trajectory) -> np.ndarray:
    return path.t.astype(dtype)


def _itself(path: Trajectory) -> Trajectory:
    return path


def _belief(series: int, row: int, path: Trajectory) -> Distribution:
    return path[series, row]
