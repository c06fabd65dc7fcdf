"""Keep account of the probability that is beyond the ends of the axes."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from ...compiler.graph import Value, call, maximum, select, total
from ...compiler.program import Program, View
from ...errors import ModelError
from .lattice import Lattice
from .logs import relative
from .loops import LOWEST, cellwise, lines_along, nested_loops

LEAK = 0.01  # the probability off the grid that is an error


class Outside:
    """The probability beyond the low and the high end of each axis in turn. Too much of it is an error."""

    def __init__(self, lattice: Lattice, shares: Sequence[float], when: str) -> None:
        self.lattice, self.shares, self.total = lattice, shares, sum(shares)
        if self.total > LEAK:
            i, end = divmod(int(np.argmax(shares)), 2)
            axis, side = lattice.axes[i], ("below", "above")[end]
            raise ModelError(
                f"{min(self.total, 1):.1%} of the probability is off the grid {when}: widen axis {i} ({axis.name}) "
                f"{side} {axis.centres[-end]:g}, or add a km.Constraint if the state cannot go there"
            )

    @staticmethod
    def nothing(lattice: Lattice) -> "Outside":
        return Outside(lattice, [0.0] * (2 * lattice.dims), "")

    def after_move(self, kept: float, spilled: np.ndarray, when: str) -> "Outside":
        """What was inside has gone to the cells and beyond the ends, (dims, 2), in these proportions."""
        spills = spilled.ravel().tolist()
        if not kept + sum(spills) > 0:
            raise ModelError(f"no cell has any probability {when}: check the constraints and the Grid's axes")
        return Outside(self.lattice, shares_after_move(self.shares, float(kept), spills), when)

    def after_reading(self, before: np.ndarray, after: np.ndarray, when: str) -> "Outside":
        shares = shares_after_reading(before, after, tuple(self.shares), self.lattice.shape)
        return Outside(self.lattice, shares, when)


def shares_after_move(shares: Sequence[Value], kept: Value, spills: Sequence[Value]) -> list[Value]:
    inside, whole = 1 - total(shares), kept + total(spills)
    return [share + inside * (spill / whole) for share, spill in zip(shares, spills, strict=True)]


@cellwise()
def shares_after_reading(
    p: Program, before: View, after: View, shares: Sequence[Value], shape: Sequence[Value]
) -> list[Value]:
    """What is beyond an end is taken to fit a reading as well as the cells at that end do.

    `before` and `after` are the log probabilities of the cells.
    """
    beyond = p.scratch(len(shares), may_last=True)
    for axis in range(len(shape)):
        for end in p.loop(2):
            share = select(end == 0, *shares[2 * axis : 2 * axis + 2])
            was, now = (_log_sum_of_face(p, log, shape, axis, end) for log in (before, after))
            log = call("log", share) + select(was > -math.inf, now - was, 0.0)
            beyond[2 * axis + end] = select(now > -math.inf, log, -math.inf)
    logs = [*(beyond[k] for k in range(len(shares))), call("log", 1 - total(shares))]
    peak = reduce(maximum, logs)
    weights = [call("exp", log - peak) for log in logs]
    return [weight / total(weights) for weight in weights[:-1]]


def _log_sum_of_face(p: Program, log: View, shape: Sequence[Value], axis: int, end: Value) -> Value:
    outer, count, inner = lines_along(shape, axis)
    face = lambda: (log[(i * count + end * (count - 1)) * inner + j] for i, j in nested_loops(p, (outer, inner)))
    if len(shape) == 1:
        return log[end * (count - 1)]
    peak, running = p.variable(LOWEST), p.variable(0.0)
    for term in face():
        peak.value = maximum(peak.value, term)
    for term in face():
        running.value += relative(term, peak.value)
    return peak.value + call("log", running.value)
