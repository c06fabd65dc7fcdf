"""When a watched filter next looks for a bend. This is the `watch` of its state."""

from __future__ import annotations

from typing import NamedTuple

from ...compiler.graph import Value, both, call, maximum, minimum, select
from ...compiler.program import Variable
from ..kalman.carry import KalmanState
from ..kalman.model import GaussianModel

PERIOD = 31  # steps between looks, at most. It is prime, so as not to fall in step with sensors that take turns
MOST_DIMS = 32  # of a state, beyond which scouts would take far longer than the solve
MOST_FORKING_DIMS = 6  # beyond which a swarm has too few particles to find a fork
UNSEEN = -1.0
GROSS = 10.0  # a bend after which an ordinary update could throw the mean anywhere
FAINT = 0.01  # of a bend that would stop the filter. The growth of one that is fainter says nothing


class Watch(NamedTuple):
    """With no window, the first two count down to the next look. In one, to its end and to its next planned solve."""

    moves_left: Variable
    readings_left: Variable
    tolerance: Variable  # by how much a window's variances may be too small, or zero if none is open
    is_muted: Variable  # which lets one reading by
    haste: Variable  # readings before the planned solve, from which a bend brings it forward
    bend: Variable  # of the motion since the last solve, or `UNSEEN`
    usual_step: Variable
    curving: Variable  # these two are for `curvature`
    curvature_looks: Variable
    motion_period: Variable
    motion_bend: Variable  # at the last look
    sensor_period: Variable
    sensor_bend: Variable
    calm: Variable  # see `longest_period`

    @staticmethod
    def of(state: KalmanState) -> Watch:
        return Watch(*state.watch.variables)

    def is_open(self) -> Value:
        return self.tolerance.value > 0

    def is_hasty(self) -> Value:
        return both(self.is_open(), self.readings_left.value <= self.haste.value)

    def is_due(self) -> Value:
        """For a look at the sensor, or in a window for a solve."""
        is_bent = self.bend.value > select(self.is_hasty(), 1.0, GROSS)
        return (self.readings_left.value <= 1) | both(self.is_open(), is_bent)


MOVES_LEFT, READINGS_LEFT, TOLERANCE, IS_MUTED, HASTE, LAST_BEND, _, CURVING = range(8)


def next_period(period: Variable, last_bend: Variable, bend: Value) -> Value:
    """The steps until the next look. They begin at one and double, but halve while the bend grows fast.

    A belief that narrows, or a term that wakes, can go from straight to lost within one whole period.
    """
    is_growing = bend > 2 * maximum(last_bend.value, FAINT)
    period.value = maximum(minimum(select(is_growing, 0.5, 2.0) * period.value, float(PERIOD)), 1.0)
    last_bend.value = bend
    return period.value


def may_fork(model: GaussianModel) -> bool:
    """Whether it is small and quick enough to look for `forks`."""
    return model.space.dims <= MOST_FORKING_DIMS and not model.pool.opaque


def longest_period(calm: Variable, bend: Value) -> Value:
    """A small share of the steps since the last bend, since a path can pass a fold within a row or two."""
    calm.value = maximum(minimum(select(bend > 1, 0.0, 1 + 1 / PERIOD) * calm.value, float(PERIOD)), 1.0)
    return call("floor", calm.value)
