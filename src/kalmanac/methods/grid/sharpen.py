"""Take back the variance that sharing a point among neighbouring cells adds.

`excess` is that variance along one axis: a number, or one for each slot. Arrays are padded.
"""

from typing import Any

import numpy as np

from .lattice import Lattice, along

_TAKEN = 0.9  # the most that a cell can lose, so that what is positive stays so
_STRONGEST = 0.6  # of the excess, in cells squared
_TINY = 1e-300


def _shares(lattice: Lattice, axis: int, excess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What a cell would hand to the one below and the one above, to gain this variance and keep its mean."""
    line = lattice.axes[axis]
    gaps, inner = np.pad(line.gaps, line.margin, "edge"), np.ones(lattice.padded[axis])
    inner[[0, -1]] = line.wraps
    below, above, inner = (along(x, axis, lattice.dims) for x in (gaps[:-1], gaps[1:], inner))
    strength = np.clip(excess / (below * above), -_STRONGEST, _STRONGEST) * (inner / (below + above))
    return strength * above, strength * below


def _roll(operation: Any, into: np.ndarray, values: np.ndarray, step: int, axis: int) -> None:
    """Combine `into` with np.roll(values, step, axis) in place: on a large grid, new arrays cost more than the sums."""
    for to, source in ((slice(step, None), slice(-step)), (slice(step), slice(-step, None))):
        target = into[(*[slice(None)] * axis, to)]
        operation(target, values[(*[slice(None)] * axis, source)], out=target)


def sharpen_mass(lattice: Lattice, mass: np.ndarray, axis: int, excess: np.ndarray) -> np.ndarray:
    """Each cell draws from both neighbours in balance, so every peak keeps its probability and its mean."""
    down, up = _shares(lattice, axis, excess)
    work, found = np.empty(mass.shape), np.empty(mass.shape)

    def hand_on(into: np.ndarray, values: np.ndarray, down: np.ndarray, up: np.ndarray) -> np.ndarray:
        _roll(np.add, into, np.multiply(values, down, out=work), -1, axis)
        _roll(np.add, into, np.multiply(values, up, out=work), 1, axis)
        return into

    if down.min() < 0:  # too little was added
        lack = -np.minimum(down, 0), -np.minimum(up, 0)
        mass, down, up = hand_on(mass * (1 - sum(lack)), mass, *lack), down + lack[0], up + lack[1]
    # The draw is in proportion to the sharp mass. Mass squared over blurred mass estimates that, in the tails too.
    sharp = hand_on(mass * (1 - down - up), mass, down, up)
    sharp += _TINY
    np.multiply(np.divide(mass, sharp, out=sharp), mass, out=sharp)
    sharp *= mass.sum() / (sharp.sum() + _TINY)
    found.fill(_TINY)
    asked = hand_on(found, sharp, down / _TAKEN, up / _TAKEN)
    allowed = np.divide(mass, asked, out=asked)
    work.fill(1)
    for step in (-1, 1):
        _roll(np.minimum, work, allowed, step, axis)
    sharp *= work
    np.add(np.multiply(sharp, down + up, out=found), mass, out=found)
    return hand_on(found, sharp, -down, -up)


def sharpen_values(lattice: Lattice, values: np.ndarray, axis: int, excess: np.ndarray) -> np.ndarray:
    """The same for a positive function of the cells, which the smoother is about to average."""
    down, up = _shares(lattice, axis, excess)
    bend = lambda x: down * (np.roll(x, 1, axis) - x) + up * (np.roll(x, -1, axis) - x)
    least = (1 - _TAKEN) * values
    sharp = values * (values / np.maximum(values + bend(values), least + _TINY))
    return np.maximum(values - bend(sharp), least)
