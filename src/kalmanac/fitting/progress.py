"""Show that a long fit is alive."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from time import monotonic

PATIENCE = 3.0  # s


@contextmanager
def watching(is_wanted: bool) -> Iterator[Callable[[], object]]:
    """A function to call at each evaluation. After a while it counts them on a terminal, or in a notebook."""
    began, count, status = monotonic(), 0, None

    def watch() -> None:
        nonlocal count, status
        count += 1
        if status is None and monotonic() - began > PATIENCE:
            from rich.console import Console

            status = stack.enter_context(Console(stderr=True).status(""))
        if status is not None:
            status.update(f"Fitting: {count:,} passes in {monotonic() - began:.0f} s")

    with ExitStack() as stack:
        is_seen = (sys.stderr is not None and sys.stderr.isatty()) or "ipykernel" in sys.modules
        yield watch if is_wanted and is_seen else lambda: None
