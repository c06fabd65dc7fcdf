"""The one cache of what tracing has found. Those entries go first that were made or confirmed longest ago."""

from collections.abc import Hashable
from threading import Lock
from typing import Any, TypeVar

T = TypeVar("T")
_MOST_NODES = 1_000_000
_ENTRY = 250  # what any entry counts as, in nodes
_found: dict[Hashable, Any] = {}
_sizes: dict[Hashable, int] = {}
_total = 0
_lock = Lock()

recall = _found.get


def keep(key: Hashable, value: T, nodes: int = 0) -> T:
    """Add or confirm an entry, and return its value. `nodes` is the size of the graph that it holds."""
    global _total
    with _lock:
        _total += _ENTRY + nodes - _sizes.pop(key, 0)
        _found[key], _sizes[key] = value, _ENTRY + nodes
        while _total > _MOST_NODES and len(_sizes) > 16:
            oldest = next(iter(_sizes))
            _total -= _sizes.pop(oldest)
            del _found[oldest]
    return value
