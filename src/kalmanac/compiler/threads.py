"""Spread kernel calls, which release the GIL, over the processor's cores."""

import os
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any, TypeVar

from ..errors import DataError

T = TypeVar("T")
R = TypeVar("R")
MOST_THREADS = 1024


def thread_count() -> int:
    """KALMANAC_THREADS if it is set, else the cores that this process may use."""
    if wanted := os.environ.get("KALMANAC_THREADS", "").strip():
        if not (wanted.isdecimal() and 1 <= float(wanted) <= MOST_THREADS):
            raise DataError(
                f"KALMANAC_THREADS is {wanted!r:.40}: set it to a whole number from 1 to {MOST_THREADS}, "
                "or unset it to use every core"
            )
        return int(wanted)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _pool(process: int, threads: int) -> Any:
    """Keyed by process, because a forked child has none of its parent's threads."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(threads, "kalmanac")


@lru_cache(16)
def shares(count: int, fewest: int, most: int, threads: int) -> list[tuple[int, int]]:
    """Ranges that cover `count` items, shorter towards the end, so that the threads finish together."""
    low, ranges = 0, []
    while low < count:
        length = most if threads == 1 else min(max((count - low) // (2 * threads), fewest), most)
        ranges.append((low, min(low + length, count)))
        low += length
    return ranges


def parallel_map(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """`function` of each item, in order. An exception or Ctrl-C cancels the items that have not begun.

    The calling thread takes items too, so no time is lost while the others wake.
    """
    if len(items) < 2 or (threads := thread_count()) == 1:
        return [function(item) for item in items]
    waiting, results = deque(enumerate(items)), dict[int, R]()
    errors: dict[int, Exception] = {}

    def work() -> None:
        with suppress(IndexError):  # none is left
            while True:
                i, item = waiting.popleft()
                try:
                    results[i] = function(item)
                except Exception as error:
                    errors[i] = error
                    waiting.clear()

    helpers = [_pool(os.getpid(), threads - 1).submit(work) for _ in range(min(threads, len(items)) - 1)]
    try:
        work()
    finally:
        waiting.clear()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    if errors:
        raise errors[min(errors)]
    return [results[i] for i in range(len(items))]
