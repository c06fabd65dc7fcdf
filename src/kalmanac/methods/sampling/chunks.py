"""Many points, laid out as blocks of SIMD lanes, and as chunks of blocks that threads share."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ...compiler import jit
from ...compiler.graph import Value, maximum, minimum
from ...compiler.program import Lanes, Program, View
from ...compiler.threads import parallel_map, thread_count

LANES = 4  # on every processor, so that a seed gives the same numbers everywhere
CHUNK = 256  # blocks of LANES points that share a random stream and a partial sum
EVERY_LANE = Lanes(range(LANES))
_THREADED = 16  # chunks, below which a thread costs more than it saves
_FEWEST, _MOST = 2, 24  # chunks in one call. So many stay in cache from one job to the next


class Job(NamedTuple):
    """`run(low, high)` is a kernel that fills those chunks of `out`."""

    out: np.ndarray
    run: Callable[[int, int], Any]
    alone: bool = False  # it calls Python, which threads would only slow


def padded(array: np.ndarray) -> np.ndarray:
    """With the last row repeated to fill whole blocks."""
    spare = -len(array) % LANES
    return np.concatenate([array, array[-1:].repeat(spare, axis=0)]) if spare else np.ascontiguousarray(array)


def blocks(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1, LANES, *array.shape[1:])


def chunk_count(points: int) -> int:
    return -(-points // (LANES * CHUNK))


def over_chunks(points: int, *jobs: Job) -> bool:
    """Do the jobs on so many points, each chunk's in order. Returns whether any kernel stopped with a code."""

    def run(span: tuple[int, int]) -> bool:
        codes = [jit.checked(job.run(*span)) for job in jobs]
        return codes.count(None) < len(codes)

    chunks = chunk_count(points)
    if chunks < _THREADED or any(job.alone for job in jobs):
        return run((0, chunks))
    return any(parallel_map(run, list(_spans(chunks))))


def _spans(chunks: int) -> Iterator[tuple[int, int]]:
    """Shorter towards the end, so that the threads finish together."""
    low, threads = 0, thread_count()
    while low < chunks:
        length = _MOST if threads == 1 else min(max((chunks - low) // (2 * threads), _FEWEST), _MOST)
        yield low, min(low + length, chunks)
        low += length


def chunk_blocks(p: Program, chunk: Value) -> Iterator[Value]:
    """In a program with an axis "blocks", the loop over one chunk's."""
    return p.loop(maximum(chunk * CHUNK, 0), minimum((chunk + 1) * CHUNK, p.size("blocks")))


def read_block(points: View, block: Value) -> np.ndarray:
    return points.at(block, EVERY_LANE).read_packed(jit.lane_count())


def write_block(points: View, block: Value, values: Any) -> None:
    points.at(block, EVERY_LANE).write_packed(values, jit.lane_count())
