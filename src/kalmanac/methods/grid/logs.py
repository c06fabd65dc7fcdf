"""Between logarithms and probabilities, several times faster than NumPy, which is slow near underflow."""

import math
from collections.abc import Callable

import numpy as np

from ...compiler.graph import Value, call, maximum, select
from ...compiler.program import Program, View
from ..sampling.fragment import Array
from .loops import LOWEST, cellwise, fill, highest, room, sums

LIFT = 250 * math.log(10)  # a prediction works on masses this much larger, to use both halves of a float's range
_UNDERFLOW = -700.0
_NEGLIGIBLE = -60.0  # beside the largest term of a sum


def exp(log: Array, shift: Value = 0.0) -> Value:
    """e to the power log + shift, or zero where that is about to underflow."""
    return _apply(_exp, log, shift)


def logarithm(mass: Array, shift: Value = 0.0) -> Value:
    """The logarithm, plus a shift."""
    return _apply(_log, mass, shift)


def log_sum(log: Array) -> Value:
    """The logarithm of a sum, from those of its terms."""
    return _log_sum(log)[0]


def log_sum_over(log: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    """`log_sum` along some of the axes."""
    peak = np.maximum(log.max(axis=axes, keepdims=True), LOWEST)
    return logarithm(np.asarray(exp(log - peak).sum(axis=axes))) + peak.squeeze(axes)


def log_sums(log: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct groups, and `log_sum` of the terms in each."""
    order = np.argsort(groups, kind="stable")
    log, groups = log[order], groups[order]
    distinct, starts, sizes = np.unique(groups, return_index=True, return_counts=True)
    peaks = np.maximum(np.maximum.reduceat(log, starts), LOWEST)
    return distinct, logarithm(np.add.reduceat(exp(log - peaks.repeat(sizes)), starts)) + peaks


def _exp(x: Value, shift: Value) -> Value:
    return select(x + shift < _UNDERFLOW, 0.0, call("exp", maximum(x + shift, _UNDERFLOW)))


def _log(x: Value, shift: Value) -> Value:
    return call("log", maximum(x, 0.0)) + shift  # rounding may leave an empty cell below zero


def _apply(function: Callable[[Value, Value], Value], values: Array, shift: Value) -> Array:
    _fill(found := room(values, *values.shape), values, shift, function=function)
    return found


@cellwise(1)
def _fill(p: Program, found: View, values: View, shift: Value, *, function: Callable[[Value, Value], Value]) -> None:
    fill(found, function, values, shift)


def relative(log: Value, peak: Value) -> Value:
    """A term of a sum, as a share of the largest."""
    return select(log - peak > _NEGLIGIBLE, call("exp", maximum(log - peak, _NEGLIGIBLE)), 0.0)


@cellwise()
def _log_sum(p: Program, log: View) -> list[Value]:
    peak = highest(log)
    return [peak + call("log", sums(1, lambda x: [relative(x, peak)], log)[0])]
