"""Many points, laid out as blocks of SIMD lanes, and as chunks of blocks that threads share."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ...compiler import jit
from ...compiler.graph import Value, maximum, minimum
from ...compiler.program import Lanes, Program, View
from ...compiler.threads import parallel_map, shares, thread_count

LANES = 4  # on every processor, so that a seed gives the same numbers everywhere
CHUNK = 256  # blocks of LANES points that share a random stream and a partial sum
EVERY_LANE = Lanes(range(LANES))
_THREADED = 56  # chunks, below which a thread costs more than it saves
_FEWEST, _MOST = 3, 128  # chunks in one call


def padded(array: np.ndarray) -> np.ndarray:
    """With the last row repeated to fill whole blocks."""
    spare = -len(array) % LANES
    return np.ascontiguousarray(np.concatenate([array, array[-1:].repeat(spare, axis=0)]) if spare else array)


def blocks(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1, LANES, *array.shape[1:])


def chunk_count(points: int) -> int:
    return -(-points // (LANES * CHUNK))


def is_worth_threads(points: int) -> bool:
    return chunk_count(points) >= _THREADED


def over_chunks(points: int, run: Callable[[int, int], object], alone: bool = False) -> None:
    """Call `run(low, high)` on ranges that cover the chunks of so many points. One that calls Python goes `alone`."""
    chunks = chunk_count(points)
    if alone or not is_worth_threads(points):
        run(0, chunks)
    else:
        parallel_map(lambda span: run(*span), shares(chunks, _FEWEST, _MOST, thread_count()))


def chunk_blocks(p: Program, chunk: Value) -> Iterator[Value]:
    """In a program with an axis "blocks", the loop over one chunk's."""
    return p.loop(maximum(chunk * CHUNK, 0), minimum((chunk + 1) * CHUNK, p.size("blocks")))


def runs(p: Program, length: Value) -> Iterator[tuple[Value, int]]:
    """Inside a program, the index and width of each SIMD value in a row, and then of each number left over."""
    whole = length - (length & (LANES - 1))
    yield from ((i, LANES) for i in p.loop(0, whole, LANES))
    yield from ((i, 1) for i in (range if type(length) is int else p.loop)(whole, length))


def read_block(points: View, block: Value) -> np.ndarray:
    return points.at(block, EVERY_LANE).read_packed(jit.lane_count())


def write_block(points: View, block: Value, values: Any) -> None:
    points.at(block, EVERY_LANE).write_packed(values, jit.lane_count())
