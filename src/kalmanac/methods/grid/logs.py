"""Between logarithms and probabilities, several times faster than NumPy, which is slow near underflow."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from ...compiler import jit, memory
from ...compiler.cache import kernel
from ...compiler.graph import Value, call, lane, maximum, select
from ...compiler.program import Program
from ..sampling.chunks import LANES, runs

LOWEST = -1e300  # stands in for the peak of logarithms that are all -inf
_UNDERFLOW = -700.0
_NEGLIGIBLE = -60.0  # beside the largest term of a sum


def exp(log: np.ndarray, shift: float = 0.0) -> np.ndarray:
    """e to the power log + shift, or zero where that is about to underflow."""
    return _apply(_exp, log, shift)


def logarithm(mass: np.ndarray, shift: float = 0.0) -> np.ndarray:
    """The logarithm, plus a shift."""
    return _apply(_log, mass, shift)


def log_sum(log: np.ndarray) -> float:
    """The logarithm of a sum, from those of its terms."""
    return jit.checked(_summer()(log.ravel())).item()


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


def _apply(function: Callable[[Value, Value], Value], values: np.ndarray, shift: float) -> np.ndarray:
    found = memory.empty(values.size)
    jit.checked(_mapper(function)(found, values.ravel(), float(shift)))
    return found.reshape(values.shape)


@kernel
def _mapper(function: Callable[[Value, Value], Value]) -> Program:
    p = Program()
    found, values, shift = p.vector("found", "cells", writable=True), p.vector("values", "cells"), p.number()
    for k, width in runs(p, p.size("cells")):
        found.at(k).store(function(values.at(k).load(width), shift), width)
    return p


@kernel
def _summer() -> Program:
    p = Program(LANES)
    log = p.vector("log", "cells")
    peaks, total = p.variable(LOWEST), p.variable(0.0)
    for k, width in runs(p, p.size("cells")):
        peaks.value = maximum(peaks.value, log.at(k).load(width))
    peak = reduce(maximum, [lane(peaks.value, i) for i in range(LANES)])
    for k, width in runs(p, p.size("cells")):
        term = log.at(k).load(width) - peak
        with p.when(term > _NEGLIGIBLE):
            total.value += call("exp", maximum(term, _NEGLIGIBLE)) * (width / LANES)  # a lone number fills every lane
    p.result(1)[0] = peak + call("log", sum(lane(total.value, i) for i in range(LANES)))
    return p
