"""A verb's data, checked by shape alone and cut into chunks of whole series."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed

from ..errors import DataError
from ..model.model import Model
from ..timeline.arrays import floats, input_label, label_of, per_row, place
from ..timeline.build import build_timeline, by_sensor, returned_space
from ..timeline.clock import Clock
from ..timeline.timeline import Stream, Timeline

# Where an array goes: ("y", sensor), ("y", sensor, input), ("inputs", name), ("t",) or ("t0",).
Slot = tuple[Any, ...]
_T, _T0, _ORIGIN = ("t",), ("t0",), ("origin",)


@dataclass
class Chunk:
    """The data of some series, in memory. `clocks` has the times of the slots that are streams."""

    first: int
    arrays: dict[Slot, Any]
    clocks: dict[Slot, Any]

    def timeline(self, model: Model, warn: bool = False) -> Timeline:
        t = self.arrays.get(_T)
        t0 = self.arrays.get(_T0)
        clock = Clock()
        try:
            if _ORIGIN in self.arrays:  # a model's `t` counts from the first datetime of the whole run
                clock.seconds(self.arrays[_ORIGIN], "t")
                t = clock.seconds(t, "t")
                t0 = None if t0 is None else clock.seconds(t0, "t0")
            y = self._group("y")
            timeline = build_timeline(model, y.get(None, y), t, self._group("inputs"), t0, warn=warn)
        except DataError as error:
            raise DataError(re.sub(r"\brow (\d+)(?: of series (\d+))?", self._renumbered, str(error))) from None
        if clock.started:
            timeline.clock = clock
        return replace(timeline, first=self.first)

    def _group(self, kind: str) -> dict[Any, Any]:
        group = {}
        for slot, values in self.arrays.items():
            if slot[0] == kind and len(slot) == 2:
                own = {key[2]: x for key, x in self.arrays.items() if key[:-1] == slot}
                group[slot[1]] = Stream(self.clocks[slot], values, **own) if slot in self.clocks else values
        return group

    def _renumbered(self, found: re.Match[str]) -> str:
        many = found[2] is not None or _ORIGIN in self.arrays  # the times of a lone series look like shared ones
        return place(int(found[1]), self.first + int(found[2] or 0), many)


class Chunks:
    """Lazy `Chunk`s in `parts`, of `sizes` series each. `outline` is a timeline of one series with made-up values."""

    def __init__(self, model: Model, arrays: dict[Slot, Any], clocks: dict[Slot, Any]) -> None:
        readings = [x for slot, x in arrays.items() if _is_readings(slot)]
        self.series = len(readings[0])
        if any(x.ndim != 3 or len(x) != self.series for x in readings):
            raise DataError("the sensors in y have different numbers of series")
        if not self.series:
            raise DataError("y has no series")
        lead = next(x for x in readings if isinstance(x, da.Array))
        if lead.numblocks[1] > 1:  # joining the times must not multiply a chunk's size
            lead = lead.rechunk((max(1, lead.chunksize[0] // lead.numblocks[1]), -1, -1))
        self.sizes = tuple(size for size in lead.chunks[0] if size)
        self.edges = [0, *accumulate(self.sizes)]
        self.has_lazy_inputs = any(isinstance(x, da.Array) for slot, x in arrays.items() if not _is_readings(slot))

        own = {slot for slot in arrays if self._is_per_series(slot, arrays, clocks)}
        if _T in own:
            arrays = arrays | {_ORIGIN: arrays[_T][0, :1]}
        self.t = arrays.get(_T)
        outline = {slot: _stand_in(slot, x[:1] if slot in own else x) for slot, x in arrays.items()}
        if isinstance(self.t, da.Array):
            outline.pop(_T0, None)  # it cannot be compared with made-up times
        self.outline = Chunk(0, outline, clocks).timeline(model, warn=True)

        columns = [self._cut(x) if slot in own else [whole(x)] * len(self.sizes) for slot, x in arrays.items()]
        layout = whole((list(arrays), clocks))
        self.parts = [dask.delayed(_chunk)(layout, *each) for each in zip(self.edges, *columns, strict=False)]

    def map(self, function: Callable[..., Any], *shared: object) -> list[Delayed]:
        """`function(chunk, *shared)` of each chunk, lazily."""
        arguments = [whole(x) for x in shared]
        return [dask.delayed(function)(part, *arguments) for part in self.parts]

    def _is_per_series(self, slot: Slot, arrays: dict[Slot, Any], clocks: dict[Slot, Any]) -> bool:
        if _is_readings(slot):
            return True
        if not (shape := np.shape(arrays[slot])):
            return False
        if slot in (_T, _T0):
            if len(shape) != 1 + (slot == _T):
                return False
            if shape[0] not in (1, self.series):
                raise DataError(f"{slot[0]} has shape {shape}, but y has {self.series} series")
        elif slot in clocks and shape[1:2] != (len(clocks[slot]),):
            return False
        else:
            tables = (x.shape[1] for key, x in arrays.items() if _is_readings(key) and key not in clocks)
            if slot[:2] in clocks:
                rows = len(clocks[slot[:2]])
            else:
                rows = next(tables, math.prod(np.shape(arrays.get(_T, ()))))
            per_row(arrays[slot], _name(slot), rows, self.series, many=True)
        return shape[0] == self.series

    def _cut(self, array: np.ndarray | da.Array) -> list[Delayed]:
        if isinstance(array, da.Array):
            return list(array.rechunk((self.sizes, *array.shape[1:])).to_delayed().ravel())
        return [whole(array[low:high]) for low, high in pairwise(self.edges)]


def chunked(model: Model, y: Any, t: Any, inputs: Any, t0: Any) -> Chunks | None:
    """The data in chunks, or None if it is a single series, which cannot be shared out."""
    if not isinstance(model, Model) or not isinstance(inputs, Mapping | None):
        return None  # the local run says what is wrong, before it reads any data
    arrays: dict[Slot, Any] = {}
    clocks: dict[Slot, Any] = {}
    for slot, value in _slots(by_sensor(model, y), inputs or {}):
        if isinstance(value, Stream):
            clocks[slot] = _in_memory(value.t)
            value = value.values
        arrays[slot] = value if isinstance(value, da.Array) else floats(value, _name(slot))
    for slot, times in ((_T, t), (_T0, t0)):
        if isinstance(times, da.Array) and not clocks:  # with streams, the times decide the result's shape
            arrays[slot] = times
        elif times is not None:
            arrays[slot] = np.asarray(times) if np.ndim(times) == 2 else _in_memory(times)
    for slot, x in arrays.items():
        if isinstance(x, da.Array) and np.isnan(x.shape).any():
            raise DataError(f"{_name(slot)} has chunks of unknown size: call its compute_chunk_sizes() first")
    for slot in filter(_is_readings, arrays):
        if arrays[slot].ndim == 2 and arrays[slot].shape[1] != 1 and _reads_one_number(model, slot, arrays):
            arrays[slot] = arrays[slot][:, :, None]
    many = any(x.ndim == 3 for slot, x in arrays.items() if _is_readings(slot))
    return Chunks(model, arrays, clocks) if many else None


def whole(value: object) -> Delayed:
    """A value as one task's result. It is copied, since the caller may change it before the task runs."""
    if isinstance(value, da.Array):
        return value.rechunk(-1).to_delayed().item()
    return dask.delayed(deepcopy(value), traverse=False)


def _chunk(layout: tuple[list[Slot], dict[Slot, Any]], first: int, *arrays: object) -> Chunk:
    return Chunk(first, dict(zip(layout[0], arrays, strict=True)), layout[1])


def _slots(y: Mapping[Any, Any], inputs: Mapping[str, Any]) -> Iterator[tuple[Slot, Any]]:
    for kind, group in (("y", y), ("inputs", inputs)):
        for name, value in group.items():
            yield (kind, name), value
            if isinstance(value, Stream):
                yield from (((kind, name, key), x) for key, x in value.inputs.items())


def _is_readings(slot: Slot) -> bool:
    return slot[0] == "y" and len(slot) == 2


def _name(slot: Slot) -> str:
    if len(slot) == 3:
        return f"{slot[2]} of {_name(slot[:2])}"
    if len(slot) == 1:
        return slot[0]
    return label_of(slot[1]) if slot[0] == "y" else input_label(slot[1])


def _in_memory(value: object) -> Any:
    return value.compute() if isinstance(value, da.Array) else value


def _reads_one_number(model: Model, slot: Slot, arrays: dict[Slot, Any]) -> bool:
    seen = {key: x for key, x in arrays.items() if key[0] == "inputs" or key[:-1] == slot}
    inputs = {key[-1]: _stand_in(key, x[:1] if x.ndim else x) for key, x in seen.items()}
    space = returned_space(model, slot[1], inputs, arrays[slot].shape)
    return space is None or space.size == 1


def _stand_in(slot: Slot, array: object) -> Any:
    """Harmless values in the shape of a Dask array, which is not computed."""
    if not isinstance(array, da.Array):
        return array
    if slot in (_T, _T0, _ORIGIN):
        return np.zeros(array.shape, array.dtype if array.dtype.kind in "Mm" else float)
    return np.full(array.shape, np.nan if _is_readings(slot) else 1.0)
