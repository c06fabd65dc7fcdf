"""A pause for Python's cycle collector, during work that makes many objects and keeps them."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused(is_lasting: bool = False) -> Iterator[None]:
    """Left running, it searches the same objects again and again, for a tenth of an import or of writing a program.

    If what is made `is_lasting`, it joins the oldest generation without being searched at all.
    """
    was_running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if is_lasting and not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()
        if was_running:
            gc.enable()
