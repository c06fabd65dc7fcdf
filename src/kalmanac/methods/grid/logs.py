"""From logarithms back to probabilities, several times faster than NumPy, which is slow near underflow."""

from functools import cache
from typing import Any

import numpy as np

from ...compiler import jit
from ...compiler.graph import call, maximum, select
from ...compiler.program import Program

_FLOOR, _WIDE = -700.0, 4


def exp(log: np.ndarray, shift: float = 0.0) -> np.ndarray:
    """e to the power log + shift, or zero where that is about to underflow."""
    flat, found = log.ravel(), np.empty(log.size)
    whole = log.size // _WIDE * _WIDE
    jit.checked(_kernel()(found[:whole].reshape(-1, _WIDE), flat[:whole].reshape(-1, _WIDE), float(shift)))
    found[whole:] = np.exp(flat[whole:] + shift)
    return found.reshape(log.shape)


def log_sum(log: np.ndarray, axis: Any = None) -> Any:
    """The logarithm of a sum, from those of its terms."""
    peak = np.maximum(log.max(axis=axis, keepdims=True), -1e300)
    terms = exp(log, -peak.item()) if axis is None else exp(log - peak)
    with np.errstate(divide="ignore"):
        return np.log(terms.sum(axis=axis)) + peak.squeeze(axis)


@cache
def _kernel() -> jit.Kernel:
    p = Program()
    found, log, shift = p.array("found", ("rows", _WIDE), writable=True), p.array("log", ("rows", _WIDE)), p.number()
    for k in p.loop(p.size("rows")):
        x = log.at(k).load(_WIDE) + shift
        found.at(k).store(select(x < _FLOOR, 0.0, call("exp", maximum(x, _FLOOR))), _WIDE)
    return jit.compile_program(p)
