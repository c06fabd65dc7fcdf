"""Whether the most probable path is a likely one.

The highest point of a posterior can be a narrow spike with next to no mass. A gain that multiplies a noisy state fits
best when it is large and the state is small, and more readings make that worse. The likelihood of the model linearised
about a path counts the width too (it is Laplace's estimate of the mass), and so does the textbook filter's. Where the
textbook filter's is clearly the higher, its answer stands.
"""

from __future__ import annotations

import numpy as np

from ...engine.driver import Scan
from ...timeline.timeline import Timeline
from ..kalman.filter import KalmanFilter
from .likelihood import LinearizedScan
from .search import Minimum

CLEARLY = 3.0  # in log-likelihood, which a bias of two and a half deviations would cost
DRIFT = 0.002  # and more for each number that is read


def evidence(
    filter: KalmanFilter, timeline: Timeline, states: np.ndarray, start: np.ndarray | None = None
) -> np.ndarray:
    """Of each series' path, (S, T + 1, size), from the prior or from a filter's `start`."""
    scan = LinearizedScan(states, filter, timeline, "loglik", start)
    scan.run()
    return scan.loglik


def textbook(filter: KalmanFilter, timeline: Timeline, start: np.ndarray | None = None) -> Scan:
    """Its finished scan, whose `loglik` is NaN where it broke down."""
    scan = Scan(filter, timeline, "loglik", start)
    scan.run()
    return scan


def margin(found: Minimum) -> float:
    """By how much a log-likelihood must beat a path's. Approximations drift apart, the more if the fit is poor."""
    return (CLEARLY + DRIFT * found.path.freedom) * max(found.misfit, 1.0)
