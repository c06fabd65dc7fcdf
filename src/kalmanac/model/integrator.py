"""Cross a row of a `Flow` in substeps, on numbers or in a program: the control of their length.

Substeps are a real loop, so a long gap costs run time and no code.
Where the equation is stiff, the substep of `stiff` takes over, under the same control.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ..compiler.graph import Value, both, either, minimum, negate, select
from ..linalg.workspace import Workspace
from .loops import Loops
from .runge_kutta import Flow, pick
from .stiff import Handover

MOST_SUBSTEPS = 1_000_000  # of unit cost
_FAIR_TRIAL = 30_000  # substeps, before a row is given up for their slow progress
SLACK = 1.25  # a substep may be this much longer than is asked
FIXED_SLACK = 24  # and this much where their number is fixed, which leaves errors of about 1e-4
# A split substep drifts from one of four Gauss-Legendre nodes to the next, and takes on a share of its noise at each.
NODES = [0.0, 0.06943184420297371, 0.33000947820757187, 0.6699905217924281, 0.9305681557970263, 1.0]
SHARES = [0.17392742256872692, 0.3260725774312731, 0.3260725774312731, 0.17392742256872692, 0.0]
# Tolerances are for a fourth-order step in one piece. A split substep, of fifth order, errs thousands of times less.
TOLERANCE = 1e-7  # of the distance travelled
LEVELS = 6  # a stiff substep is extrapolated from so many crossings, and is judged by the result of one fewer
STIFF_TOLERANCE = 1e-8  # of the distance travelled
STIFF_COST = 16.0  # in split substeps

Stepwise = Callable[[Value, Value], Value]  # of the time elapsed in the row, and a step's length


class SubstepRule(NamedTuple):
    """One kind of substep."""

    longest: Stepwise  # tries a step, and returns the length at which it would be accurate
    take: Stepwise  # takes the step that was just tried
    cost: float = 1.0


class Integrator:
    """Substeps composed, up to the state `x`. It ends as NaN if the row could not be crossed accurately."""

    cost = 1.0  # of an explicit substep

    def __init__(self, flow: Flow, loops: Loops, start: np.ndarray) -> None:
        self.flow, self.loops = flow, loops
        self.x = loops.hold(start)

    def longest(self, elapsed: Value, h: Value) -> Value:
        """The length at which the next substep is accurate, as judged by trying this one."""
        raise NotImplementedError

    def substep(self, elapsed: Value, h: Value) -> None:
        raise NotImplementedError

    def fits(self, elapsed: Value, h: Value) -> Value:
        """Whether a substep whose length is not a matter of choice is accurate enough."""
        return h <= FIXED_SLACK * self.longest(elapsed, h)

    def stiff_stepper(self, ws: Workspace) -> SubstepRule:
        raise NotImplementedError

    def cross(self) -> None:
        """To the end of the row, in as many substeps as it needs."""
        explicit = SubstepRule(self.longest, self.substep, self.cost)
        self._finish(self._subdivide(0.0, self.flow.dt, explicit, self._if_stiff()))

    def _if_stiff(self) -> SubstepRule | None:
        """There is none for a batch, which has no Jacobians."""
        x = self.x.value
        is_plain = x.ndim == 1 and len(x) == self.flow.space.dims
        ws = self.loops.dense_workspace(len(x), compact=True) if is_plain else None
        return None if ws is None else self.stiff_stepper(ws)

    def _subdivide(self, begin: Value, span: Value, explicit: SubstepRule, stiff: SubstepRule | None = None) -> Value:
        """The step-size control: try a step, and take it unless it proves too long. Returns whether it got across."""
        loops = self.loops
        left, length = loops.hold(span + 0.0), loops.hold(span + 0.0)
        done, work = loops.hold(0.0), loops.hold(0.0)
        handover = stiff and Handover(loops, stiff.cost / explicit.cost)

        def attempt(stepper: SubstepRule) -> None:
            h = minimum(length.value, left.value)
            length.value = wanted = stepper.longest(begin + done.value, h)
            for _ in loops.when(h <= SLACK * wanted):
                stepper.take(begin + done.value, h)
                left.value = select(h < left.value, span - (done.value + h), 0.0)
                done.value = done.value + h
            work.value = work.value + stepper.cost

        most = self.flow.patience * MOST_SUBSTEPS
        for k in loops.repeat(round(MOST_SUBSTEPS / explicit.cost), lambda: both(left.value > 0, work.value < most)):
            if stiff and handover:
                is_stiff = handover.is_stiff
                for _ in loops.when(negate(is_stiff)):
                    attempt(explicit)
                for _ in loops.seldom(is_stiff):
                    attempt(stiff)
            else:
                attempt(explicit)
            for _ in loops.when(left.value > 0):
                spent = k * explicit.cost
                hopeless = both(spent > _FAIR_TRIAL, spent * span > 100.0 * MOST_SUBSTEPS * done.value)
                if handover:
                    length.value = handover.next_length(work.value, length.value, left.value)
                    hopeless = both(hopeless, negate(handover.is_stiff))  # whose substeps may grow until the row ends
                left.value = select(either(hopeless, self._is_lost()), math.nan, left.value)
        return both(both(left.value <= 0, span >= 0), negate(self._is_lost()))

    def cross_in(self, steps: int) -> None:
        """The same with no loop that depends on the data."""
        h, accurate = self.flow.dt * (1 / steps), True
        for k in range(steps):
            accurate = both(accurate, self.fits(k * h, h))
            self.substep(k * h, h)
        self._finish(accurate)

    def _pieces(self, elapsed: Value, h: Value) -> Iterator[tuple[Value, Value, Value]]:
        """When each piece of a split substep begins, its length, and the time's worth of noise at its end."""
        for k in self.loops.repeat(len(SHARES)):
            begin, end, share = (pick(table, k) for table in (NODES[:-1], NODES[1:], SHARES))
            yield elapsed + begin * h, (end - begin) * h, share * h

    def _is_lost(self) -> Value:
        first = self.x.value[0]
        return np.isnan(first).any() if isinstance(first, np.ndarray) else first != first

    def _finish(self, sound: Value) -> None:
        spoil = select(sound, 0.0, math.nan)  # compiled code reports the row at which a motion turns non-finite
        self.x.value = self.x.value + spoil


def rounding(x: np.ndarray) -> np.ndarray:
    return 1e-13 * abs(x) + 1e-290
