"""Spread kernel calls, which release the GIL, over the processor's cores."""

import os
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")


def thread_count() -> int:
    """KALMANAC_THREADS if it is set, else the cores that this process may use."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, int(os.environ.get("KALMANAC_THREADS", cores)))


@cache
def _pool(process: int, threads: int) -> Any:
    """Keyed by process, because a forked child has none of its parent's threads."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(threads, "kalmanac")


def parallel_map(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """`function` of each item, in order. An exception or Ctrl-C cancels the items that have not begun."""
    if len(items) < 2 or (threads := thread_count()) == 1:
        return [function(item) for item in items]
    return list(_pool(os.getpid(), threads).map(function, items))
