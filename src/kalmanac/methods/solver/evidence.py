"""Whether the most probable path is a likely one.

The highest point of a posterior can be a narrow spike with next to no mass. A gain that multiplies a noisy state fits
best when it is large and the state is small, and more readings make that worse. The likelihood of the model linearised
about a path counts the width too (it is Laplace's estimate of the mass), and so does the textbook filter's. Where the
textbook filter's is the higher, its answer stands.
"""

from __future__ import annotations

import numpy as np

from ...engine.driver import Scan
from ...timeline.timeline import Timeline
from ..kalman.filter import KalmanFilter
from ..kalman.layout import StateLayout
from .descent import Minimum, descend, polish
from .likelihood import LinearizedScan
from .passes import PassFilter
from .problem import Problem
from .start import Start

CLEARLY = 3.0  # in log-likelihood, which a bias of two and a half deviations would cost
IN_PASSING = 12.0  # likewise, for a filter that ends where the path does. Its first guesses alone can win it half that
DRIFT = 0.002  # and more for each number that is read
APART = 0.8  # deviations of bias, which bring the cover of a 95% interval down to 87%


def evidence(
    filter: KalmanFilter, timeline: Timeline, states: np.ndarray, start: np.ndarray | None = None
) -> np.ndarray:
    """Of each series' path, (S, T + 1, size), from the prior or from a filter's `start`."""
    scan = LinearizedScan(states, filter, timeline, "loglik", start)
    scan.run()
    return scan.loglik


def laplace(filter: KalmanFilter, timeline: Timeline, guesses: np.ndarray) -> np.ndarray:
    """That of each series' own most probable path, which is sought from a guess at it. NaN where there is none."""
    scan, states = Scan(PassFilter(filter), timeline, "sweep"), np.empty(guesses.shape)
    for series, guess in enumerate(guesses):
        problem = Problem(scan, series, filter.prior)
        problem.scale_by(guess, filter.prior)
        path = descend(problem, problem.guess(guess)).path
        if path.cost == np.inf:
            return np.full(len(guesses), np.nan)
        states[series] = polish(problem, path).states
    return evidence(filter, timeline, states)


def textbook(filter: KalmanFilter, timeline: Timeline, start: np.ndarray | None = None) -> Scan:
    """Its finished scan, whose `loglik` is NaN where it broke down."""
    scan = Scan(filter, timeline, "loglik", start)
    scan.run()
    return scan


def outweighs(layout: StateLayout, start: Start, lead: float, final: np.ndarray | None, found: Minimum) -> bool:
    """Whether a filter beats a path, given the `lead` of its log-likelihood, and its `final` state.

    Approximations drift apart, the more if the fit is poor, so a small lead proves nothing by itself. But a path
    biased by d deviations loses about d²/2, so a lead counts if it bears out the gap between their two ends.
    Only slow components count, such as parameters: it is in them that a bias adds up.

    A filter that has thrown an unknown start to where the model is flat has a high likelihood, so that is taken off.
    """
    exceeds = lambda bar: bool(lead > (bar + DRIFT * found.path.freedom) * max(found.misfit, 1.0))
    if final is None:
        return exceeds(CLEARLY)
    if start.unknowns:
        lead -= max(np.sum(start.wandering(final[layout.mean]) - start.wandering(found.path.states[-1])), 0.0)
    if not lead > APART**2 / 4:
        return False
    space, states, stds = layout.space, found.path.states, np.sqrt(layout.variances(final))
    apart = abs(space.minus(states[-1], final[layout.mean]))
    if exceeds(IN_PASSING if (apart <= APART / 4 * stds).all() else CLEARLY):
        return True
    is_slow = abs(space.minus(states[-1], states[len(states) // 2])) < stds
    gap = np.max(apart[is_slow] / stds[is_slow], initial=0.0)
    return bool(found.fits() and gap > APART and lead > gap**2 / 4)
