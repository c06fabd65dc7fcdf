"""Take back the variance that sharing a point among neighbouring cells adds.

`excess` is that variance along one axis: a number, or one for each slot. Arrays are padded.
"""

from typing import Any

import numpy as np

from .lattice import Lattice, along

_TAKEN = 0.9  # the most that a cell can lose, so that what is positive stays so
_STRONGEST = 0.6  # of the excess, in cells squared
_TINY = 1e-300


def _shares(lattice: Lattice, axis: int, excess: Any) -> tuple[np.ndarray, np.ndarray]:
    """What a cell would hand to the one below and the one above, to gain this variance and keep its mean."""
    line = lattice.axes[axis]
    gaps, inner = np.pad(line.gaps, line.margin, "edge"), np.ones(lattice.padded[axis])
    inner[[0, -1]] = line.wraps
    below, above, inner = (along(x, axis, lattice.dims) for x in (gaps[:-1], gaps[1:], inner))
    strength = np.clip(excess / (below * above), -_STRONGEST, _STRONGEST) * (inner / (below + above))
    return strength * above, strength * below


def _received(down: np.ndarray, up: np.ndarray, axis: int) -> np.ndarray:
    found = np.roll(down, -1, axis)
    found += np.roll(up, 1, axis)
    return found


def _blurred(mass: np.ndarray, down: np.ndarray, up: np.ndarray, axis: int) -> np.ndarray:
    found = _received(mass * down, mass * up, axis)
    found += mass * (1 - down - up)
    return found


def sharpen_mass(lattice: Lattice, mass: np.ndarray, axis: int, excess: Any) -> np.ndarray:
    """Each cell draws from both neighbours in balance, so every peak keeps its probability and its mean."""
    down, up = _shares(lattice, axis, excess)
    if down.min() < 0:  # too little was added
        mass = _blurred(mass, -np.minimum(down, 0), -np.minimum(up, 0), axis)
        down, up = np.maximum(down, 0), np.maximum(up, 0)
    # The draw is in proportion to the sharp mass, of which this ratio is an estimate that holds in the tails too.
    sharp = mass * (mass / (_blurred(mass, down, up, axis) + _TINY))
    sharp *= mass.sum() / (sharp.sum() + _TINY)
    spare = _TAKEN * mass
    allowed = spare / np.maximum(_received(sharp * down, sharp * up, axis), spare + _TINY)
    sharp *= np.minimum(np.roll(allowed, 1, axis), np.roll(allowed, -1, axis))
    return mass + sharp * (down + up) - _received(sharp * down, sharp * up, axis)


def sharpen_values(lattice: Lattice, values: np.ndarray, axis: int, excess: Any) -> np.ndarray:
    """The same for a positive function of the cells, which the smoother is about to average."""
    down, up = _shares(lattice, axis, excess)
    bend = lambda x: down * (np.roll(x, 1, axis) - x) + up * (np.roll(x, -1, axis) - x)
    least = (1 - _TAKEN) * values
    sharp = values * (values / np.maximum(values + bend(values), least + _TINY))
    return np.maximum(values - bend(sharp), least)
