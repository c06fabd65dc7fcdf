"""Many points, laid out as blocks of SIMD lanes, and as chunks of blocks that threads share."""

from collections.abc import Callable

from ...compiler.threads import parallel_map, shares, thread_count

LANES = 4  # on every processor, so that a seed gives the same numbers everywhere
CHUNK_SIZE = 1024  # points that share a random stream and a partial sum
_THREADED = 56  # chunks, below which a thread costs more than it saves
_FEWEST, _MOST = 3, 128  # chunks in one call


def chunk_count(points: int) -> int:
    return -(-points // CHUNK_SIZE)


def is_worth_threads(points: int) -> bool:
    return chunk_count(points) >= _THREADED


def over_chunks(points: int, run: Callable[[int, int], object], alone: bool = False) -> None:
    """Call `run(low, high)` on ranges that cover the chunks of so many points. One that calls Python goes `alone`."""
    chunks = chunk_count(points)
    if alone or chunks < _THREADED:
        run(0, chunks)
    else:
        parallel_map(lambda span: run(*span), shares(chunks, _FEWEST, _MOST, thread_count()))
