"""Telling a caller how much of a job is done."""

from collections.abc import Callable

Progress = Callable[[float], object]  # takes the fraction done


def unwatched(_done: float) -> None:
    """The progress of a job that nobody watches."""


def share_of(progress: Progress, begin: float, size: float) -> Progress:
    """The progress of a part of the work, which counts towards the whole."""
    return lambda done: progress(min(begin + size * done, 1.0))
