"""Find the cells in which a reading leaves a belief too narrow for their centres, and divide them until it is not.

A sensor's density may hide its sharp part between the centres, as a mixture does with a narrow echo in clutter. So the
search follows its guides: one log density for each part of it, whose curvature shows from afar.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from ...compiler.graph import Value, call, maximum, select
from ...compiler.program import Program, View
from ...engine.failure import HERE
from ...errors import ModelError
from ...model.distribution import Distribution
from ...model.gaussian import residuals
from ...model.mixture import leaves
from ...model.space import Space
from ...model.uniform import Uniform
from ...tracing.expression import Arrays, Take
from ...tracing.readers import Density, require_distribution, require_noise
from .lattice import RESOLVED, Lattice, Ruler
from .loops import cellwise, columns_of, flat_index, nested_loops, peak_of
from .parts import MOST_PARTS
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


def sharp_cells(lattice: Lattice, log: np.ndarray, guides: np.ndarray, is_static: bool) -> np.ndarray:
    """The cells to look into, if the guides, (cells, G), are sharp anywhere that `log` and they leave probable."""
    chosen = np.empty(log.size, int)
    count = int(find_sharp(chosen, log, columns_of(guides), lattice.rulers, lattice.shape, is_static=is_static)[0])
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


@cellwise(1)
def find_sharp(
    p: Program,
    chosen: View,
    log: View,
    guides: Sequence[View],
    rulers: Sequence[Ruler],
    shape: Sequence[Value],
    *,
    is_static: bool,
) -> list[Value]:
    """How many `sharp_cells` it has put in `chosen`.

    With no motion to widen it, a belief grows narrow from blunt readings too, so its own bends count as well.
    """
    strides = [math.prod(shape[i + 1 :]) for i in range(len(shape))]

    def rises_at(guide: View, index: Sequence[Value]) -> list[tuple[Value, Value]]:
        cell, found = flat_index(index, shape), []
        for i, ruler, stride in zip(index, rulers, strides, strict=True):
            places = [cell + (ruler.triples[3 * i + k] - i) * stride for k in range(3)]
            below, middle, above = (guide[place] + log[place] if is_static else guide[place] for place in places)
            found.append((below - middle, above - middle))
        return found

    def joint(prior: Value, *parts: Value) -> Value:
        return reduce(maximum, [select(prior + x < math.inf, prior + x, -math.inf) for x in parts])

    may_be_sharp, sharpest, count = p.variable(False), p.variable(0.0), p.variable(0)
    for index in nested_loops(p, shape):  # a quick look, which is all that most readings need
        for down, up in (pair for guide in guides for pair in rises_at(guide, index)):
            may_be_sharp.value |= ~(abs(down + up) <= _SHARP_SENSOR)
    with p.when(may_be_sharp.value):
        highest = peak_of(joint, log, *guides)
        for index in nested_loops(p, shape):
            cell, most = flat_index(index, shape), p.variable(0.0)
            for guide in guides:
                rises = rises_at(guide, index)
                with p.when(~(sum(abs(down + up) for down, up in rises) <= _FLAT)):
                    peak, bend = log[cell] + guide[cell], 0.0
                    for pair in rises:
                        down, up = (select(abs(rise) < math.inf, rise, 0.0) for rise in pair)
                        peak, bend = peak + 0.5 * maximum(abs(down), abs(up)), maximum(bend, abs(down + up))
                    most.value = select(peak > highest - _DEPTH, maximum(most.value, bend), most.value)
            with p.when(most.value > _FLAT):
                chosen[count.value] = cell
                count.value += 1
                sharpest.value = maximum(sharpest.value, most.value)
    return [select(sharpest.value > _SHARP_SENSOR, count.value, 0)]
