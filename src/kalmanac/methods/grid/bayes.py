"""The arithmetic of a row on whole cells, for `GridFilter` on NumPy's arrays and for `CompiledGrid` on a program's."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from ...compiler.graph import Value, call, select
from ..sampling.fragment import Array, when
from .logs import LIFT, exp, log_sum, logarithm
from .loops import each_cell, highest, peak_of, sum_of

ASTRAY = 0.05  # the log of a smoothed belief's sum, which should be zero, from which it is not trusted
NEGLIGIBLE = 1e-9  # the probability that may go unaccounted for, such as that of cells in which a function breaks down
_SAFETY = 8.0  # in log probability, above the depth at which a prediction drops terms

Account = TypeVar("Account")


class Walls(NamedTuple):
    """What the constraints leave open."""

    allowed: Value  # one or zero for each cell
    open_ends: np.ndarray  # likewise for the low and the high end of each axis, (dims, 2)


def arrived(
    mass: Array, spilled: np.ndarray, walls: Walls | None, reach: float, account: Callable[[Value, np.ndarray], Account]
) -> tuple[Value, Value, Account]:
    """From where a motion has put the mass: each cell's log probability, and whether that is too faint to trust.

    Also the `account` that is taken of how much was kept, and how much went beyond each end.
    """
    if walls:
        mass, spilled = each_cell(lambda x, allowed: x * allowed, mass, walls.allowed), spilled * walls.open_ends
    kept = sum_of(mass)
    outside = account(kept, spilled)
    log = logarithm(mass, -call("log", kept))
    level = highest(log) + _SAFETY - reach**2 / 2
    return log, each_cell(lambda x: x < level, log), outside


def _has_breakdown(likelihood: Array) -> Value:
    if isinstance(likelihood, np.ndarray):
        return not likelihood.max() < math.inf
    return peak_of(lambda x: select(x < math.inf, 0.0, 1.0), likelihood) > 0


def excuse_breakdowns(log: Array, likelihood: Array, fail: Callable[[Value], None]) -> None:
    """A sensor may break down where the state cannot be. There its likelihood is made zero, in place."""
    for _ in when(_has_breakdown(likelihood)):
        broken = each_cell(lambda x, y: select(y < math.inf, -math.inf, x), log, likelihood)
        fail(log_sum(broken) > math.log(NEGLIGIBLE))
        each_cell(lambda y: select(y < math.inf, y, -math.inf), likelihood, out=likelihood)


def news_from(backward: Callable[[Value], Array], later: Array, predicted: Array) -> Value:
    """For each point, the log of the expected ratio of the next row's smoothed probability to its predicted one."""
    ratio = each_cell(lambda x, y: select(y > -math.inf, x - y, -math.inf), later, predicted)
    shift = LIFT - highest(ratio)
    return logarithm(backward(exp(ratio, shift)), -shift)
