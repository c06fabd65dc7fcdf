"""Find the cells in which a reading leaves a belief too narrow for their centres, and divide them until it is not.

A sensor's density may hide its sharp part between the centres, as a mixture does with a narrow echo in clutter. So the
search follows its guides: one log density for each part of it, whose curvature shows from afar.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...compiler import jit
from ...compiler.cache import kernel
from ...compiler.graph import INT, call, maximum, select
from ...compiler.program import Program
from ...engine.failure import HERE
from ...errors import ModelError
from ...model.distribution import Distribution
from ...model.gaussian import residuals
from ...model.space import Space
from ...model.uniform import Uniform
from ...tracing.expression import Arrays, Take
from ...tracing.readers import Density, require_distribution, require_noise
from .lattice import RESOLVED, Lattice
from .loops import nested_loops
from .parts import MOST_PARTS, leaves
from .pieces import Pieces, slopes_and_bends

Sense = Callable[[np.ndarray], np.ndarray]  # from points, (N, dims), to what `Guided` reads at each

# Curvatures of a log density, over one cell or piece.
_SHARP_BELIEF = 1 / RESOLVED
_SHARP_SENSOR = 1.0
_FLAT = 0.02  # so little that nothing is gained by dividing
_DEPTH = 20.0  # below the highest log density, where a piece is not worth dividing
_EDGE = 1 / 30  # of a Uniform's width, to which its edges are resolved
_FEW, _MOST = 2048, 1 << 19  # new pieces in a round: that cost less than the round does, and that are affordable
_MOST_ROUNDS = 40
_ENOUGH_HITS = 100  # pieces that must share the probability, if they cannot all be made narrow enough


class Guided(Density):
    """Reads a sensor's log density at a given reading, and then its guides, unless it is its own guide."""

    def __call__(self, result: Any, take: Take, general: bool) -> tuple[Space, Arrays]:
        require_distribution(result)
        require_noise(result)
        reading = np.array([take("given") for _ in range(result.space.size)])
        found = [result.log_density(reading)]
        parts = list(leaves(result))
        if general or len(parts) > 1 or isinstance(parts[0][1], Uniform):
            found += [call("log", weight) + _guide(leaf, reading) for weight, leaf in parts]
        found += found[-1:] * (1 + MOST_PARTS - len(found) if general else 0)
        return result.space, (np.array(found).reshape(-1),)

    def comparable(self, arrays: Arrays) -> np.ndarray:
        return arrays[0][:1]


def _guide(leaf: Distribution, reading: np.ndarray) -> Any:
    """Its log density, except that a box gets the shoulders of a narrow Gaussian."""
    if not isinstance(leaf, Uniform):
        return leaf.log_density(reading)
    errors, seen = residuals(leaf.space, reading, leaf.centre)
    guide = 0.0
    for error, here, width in zip(errors, seen, leaf.widths, strict=True):
        beyond = maximum(abs(error) / width - 0.5, 0.0) / _EDGE
        guide -= select(here, call("log", width) + 0.5 * beyond * beyond, 0.0)
    return guide


def guides_of(sensed: np.ndarray) -> np.ndarray:
    return sensed[..., 1:] if sensed.shape[-1] > 1 else sensed


def sharp_cells(lattice: Lattice, log: np.ndarray, guides: np.ndarray) -> np.ndarray:
    """The cells to look into, if the guides, (cells, G), are sharp anywhere that `log` and they leave probable."""
    chosen, triples = np.empty(log.size, int), [axis.triples for axis in lattice.axes]
    count = jit.checked(_search(lattice.dims)(chosen, log.ravel(), guides, *triples))
    # Beside an end, a wall or a branch of the sensor, a cell's own slopes may not show the peak that is in it.
    return np.unique(np.ravel_multi_index(lattice.around(chosen[:count]), lattice.shape)) if count else chosen[:0]


def is_stepwise(lattice: Lattice, cells: np.ndarray, sense: Sense) -> bool:
    """Whether a sensor has no slope in these cells, as when it looks the state up in a table."""
    centres, widths = lattice.points[cells], lattice.widths_of(cells)
    near, further = (guides_of(sense(centres + share * widths)) for share in (0.21, 0.29))
    return np.array_equal(near, further, equal_nan=True)


@np.errstate(all="ignore")
def resolved(pieces: Pieces, sense: Sense) -> Pieces:
    """The pieces times a reading's likelihood, divided until their centres can stand for them.

    Each round divides alike all that matter, since the midpoint rule is far better on even points than on uneven ones.
    """
    dims, size = pieces.centres.shape[1], pieces.logs.shape[1]
    finished, highest = [], -np.inf
    for _ in range(_MOST_ROUNDS):
        sensed = sense(pieces.points).reshape(len(pieces.cells), size, -1)
        guided = guides_of(sensed) + pieces.logs[:, :, None]
        highest = np.max(guided[:, 0], initial=highest, where=guided[:, 0] < np.inf)
        bends = _bends(guided, highest, dims)
        chosen = np.flatnonzero((bends > _FLAT).any(axis=(1, 2)))
        counts = _counts(bends.max(axis=(0, 2)), len(chosen))
        weighed = pieces.times(np.where(sensed[:, :, 0] < np.inf, sensed[:, :, 0], -np.inf))
        if math.prod(counts) == 1:
            break
        if math.prod(counts) * len(chosen) > _MOST:
            _require_hits(weighed.take(chosen).log_masses)
            break
        finished.append(weighed.take(np.delete(np.arange(len(sensed)), chosen)))
        pieces = pieces.take(chosen).divided(counts)
    return Pieces.joined([*finished, weighed])


def _bends(guided: np.ndarray, highest: float, dims: int) -> np.ndarray:
    """The curvature of each guide along each axis, (N, dims, G), or zero in a piece where it is nowhere probable."""
    slopes, bends = slopes_and_bends(guided, dims)
    depth = highest - guided[:, :1]
    probable = depth - (slopes / 2 + bends / 8).sum(axis=1, keepdims=True) < _DEPTH
    # A steep flank near the top is as sharp as the Gaussian that has it, though it may be straight.
    return np.where(probable, np.maximum(bends, slopes**2 / (2 * depth + 2)), 0)


def _counts(bends: np.ndarray, pieces: int) -> tuple[int, ...]:
    """Into how many each of so many pieces is cut along each axis."""
    sharp = bends > _SHARP_BELIEF
    if not sharp.any():
        return (1,) * len(bends)
    most = max(2, int((_FEW / pieces) ** (1 / np.count_nonzero(sharp))))
    return tuple(min(math.ceil(math.sqrt(x)), most) if x > _SHARP_BELIEF else 1 for x in bends.tolist())


def _require_hits(log_masses: np.ndarray) -> None:
    """Along a thin ring or shell, pieces that are too wide still sample it fairly, if many of them happen to hit it."""
    if not np.exp(log_masses - log_masses.max()).sum() >= _ENOUGH_HITS:
        raise ModelError(
            f"the reading {HERE} leaves a curve or a surface too thin to find in {_MOST:,} parts of the Grid's cells: "
            "give the sensor more noise"
        )


@kernel
def _search(dims: int) -> Program:
    """The kernel behind `sharp_cells`, which returns how many it has chosen."""
    p = Program()
    chosen, log = p.array("chosen", ("cells",), writable=True, kind=INT), p.array("log", ("cells",))
    guides = p.array("guides", ("cells", "guides"))
    triples = [p.array(f"triples{i}", (f"line{i}", 3), kind=INT) for i in range(dims)]
    lengths = [p.size(f"line{i}") for i in range(dims)]
    strides = [math.prod(lengths[i + 1 :]) for i in range(dims)]
    highest, sharpest, count = p.variable(-math.inf), p.variable(0.0), p.variable(0)
    for g in p.loop(p.size("guides")):
        for cell in p.loop(p.size("cells")):
            value = log[cell] + guides[cell, g]
            highest.value = select((value > highest.value) & (value < math.inf), value, highest.value)
    for index in nested_loops(p, lengths):
        cell, most = sum(i * stride for i, stride in zip(index, strides, strict=True)), p.variable(0.0)
        for g in p.loop(p.size("guides")):
            rises = []
            for i, line, stride in zip(index, triples, strides, strict=True):
                below, middle, above = (guides[cell + (line[i, k] - i) * stride, g] for k in range(3))
                rises.append((below - middle, above - middle))
            with p.when(~(sum(abs(down + up) for down, up in rises) <= _FLAT)):
                peak, bend = log[cell] + guides[cell, g], 0.0
                for pair in rises:
                    down, up = (select(abs(rise) < math.inf, rise, 0.0) for rise in pair)
                    peak, bend = peak + 0.5 * maximum(abs(down), abs(up)), maximum(bend, abs(down + up))
                most.value = select(peak > highest.value - _DEPTH, maximum(most.value, bend), most.value)
        with p.when(most.value > _FLAT):
            chosen[count.value] = cell
            count.value += 1
            sharpest.value = maximum(sharpest.value, most.value)
    p.stop(True, select(sharpest.value > _SHARP_SENSOR, count.value, 0))
    return p
