"""The fast prediction, for even cells and one noise for all: move each cell's mass, then blur the whole grid."""

from collections.abc import Iterator

import numpy as np

from ...compiler import jit, memory
from ...compiler.cache import kernel
from ...compiler.graph import INT, Value, call, convert, lane, maximum, minimum, pack, select
from ...compiler.program import Program
from .blur import Pass, lattice_directions
from .lattice import ON_CENTRE, REACH, Lattice
from .parts import Scale, coupled_axes
from .scatter import Scattered
from .sharpen import sharpen_mass, sharpen_values

_TAPS = 4  # slots along an axis that share a point between two centres, by a cubic B-spline
_SPLINE_VARIANCE = 1 / 3  # in cells squared, wherever between two centres a point falls
_OBLIQUE_REACH = 12.0  # standard deviations, for a pass across the axes, which needs a border as wide
_NEGLIGIBLE = 1e-9
_THINNEST = 0.02  # variance across a correlated noise, which keeps its directions to a few cells long


class Shift:
    """Points moved to `means`, (N, dims), ready for any Gaussian noise."""

    def __init__(self, lattice: Lattice, means: np.ndarray) -> None:
        self.lattice = lattice
        self.places = memory.empty(lattice.dims, len(means))  # in slots
        self.past: dict[tuple[int, int], np.ndarray] = {}  # by axis and end, the points that land beyond the margin
        astray = np.zeros(len(means), bool)
        for i, (axis, place) in enumerate(zip(lattice.axes, self.places, strict=True)):
            np.subtract(axis.near(means[:, i]), axis.centres[0] - axis.margin * axis.step, out=place)
            place *= 1 / axis.step
            last = lattice.padded[i] - 2
            if not axis.wraps and (place.min() < 1 or place.max() > last):
                for end, past in enumerate([place < 1, place > last]):
                    self.past[i, end] = np.flatnonzero(past & ~astray)
                    astray |= past
        self.strays = np.flatnonzero(astray)
        self.between = tuple(_is_between(place[:: len(place) // 50 + 1]) or _is_between(place) for place in self.places)
        self.wraps = tuple(axis.wraps for axis in lattice.axes)

    def _run(self, slots: np.ndarray, values: np.ndarray, gather: bool) -> None:
        jit.checked(_kernel(self.between, self.wraps, gather)(slots.ravel(), values, self.places, *slots.shape))

    def deposit(self, mass: np.ndarray) -> np.ndarray:
        """The padded mass of all but the strays."""
        slots = memory.empty(*self.lattice.padded)
        slots.fill(0)
        if len(self.strays):
            mass = memory.copy(mass)
            mass[self.strays] = 0
        self._run(slots, mass, gather=False)
        return slots

    def gather(self, slots: np.ndarray) -> np.ndarray:
        found = memory.empty(self.places.shape[1])
        self._run(slots, found, gather=True)
        return found


def _is_between(places: np.ndarray) -> bool:
    return bool(abs(places - np.rint(places)).max() > ON_CENTRE)


class Noise:
    """What is left of a covariance after a deposit: passes that add to it, and an excess to take back."""

    def __init__(self, lattice: Lattice, cov: np.ndarray, between: tuple[bool, ...], stds: float, deep: bool) -> None:
        self.lattice, units = lattice, np.eye(lattice.dims, dtype=int)
        coupled = coupled_axes(cov[None])
        rest = cov / np.outer(lattice.steps, lattice.steps) - _SPLINE_VARIANCE * units * between
        excess = np.maximum(-rest.diagonal(), 0)
        directions = [(units[i], rest[i, i]) for i in range(lattice.dims) if i not in coupled]
        if coupled:
            block = rest[np.ix_(coupled, coupled)]
            excess[coupled] = max(_THINNEST - np.linalg.eigvalsh(block)[0], 0)
            directions += [(e @ units[coupled], var) for e, var in lattice_directions(block + np.diag(excess[coupled]))]
        self.excess = [(i, x) for i, x in enumerate(excess * lattice.steps**2) if x]
        self.reach, self.passes = REACH, []
        for direction, var in directions:
            reach = REACH if deep or np.count_nonzero(direction) == 1 else _OBLIQUE_REACH
            self.reach = min(self.reach, reach)
            if var > 1e-14:
                self.passes.append(Pass(lattice, direction.tolist(), float(var), min(reach, stds)))

    def forward(self, slots: np.ndarray, spilled: np.ndarray, sharpen: bool) -> np.ndarray:
        """Adds to `spilled` what goes beyond the margins."""
        for blur in self.passes:
            blur.add_spill(spilled, slots)
            slots = blur(slots)
        for axis, excess in self.excess if sharpen else ():
            slots = sharpen_mass(self.lattice, slots, axis, excess)
        return slots

    def backward(self, slots: np.ndarray, sharpen: bool) -> np.ndarray:
        for axis, excess in self.excess if sharpen else ():
            slots = sharpen_values(self.lattice, slots, axis, excess)
        for blur in reversed(self.passes):
            slots = blur(slots)
        return slots


class Convolved:
    """A route for a sum of Gaussians about the same `means`, (N, dims), with multiples of one covariance."""

    def __init__(self, lattice: Lattice, means: np.ndarray, cov: np.ndarray, scales: list[Scale], deep: bool) -> None:
        self.lattice, self.cov, self.scales, self.deep = lattice, cov, scales, deep
        self.shift = Shift(lattice, means)
        self.stray_means = means[self.shift.strays]
        self.noises = [Noise(lattice, scale.factor * cov, self.shift.between, scale.reach, deep) for scale in scales]
        self.reach = min(noise.reach for noise in self.noises)

    def _stray_routes(self, mass: np.ndarray) -> list[tuple[float, Scattered]]:
        """For the points that land well outside, from where noise can bring some back, if they hold anything."""
        if not len(self.stray_means) or mass[self.shift.strays].sum() <= _NEGLIGIBLE * mass.sum():
            return []
        return [
            (scale.chance, Scattered(self.lattice, self.stray_means, scale.factor * self.cov[None], False, self.deep))
            for scale in self.scales
        ]

    def _mixed(self, each: Iterator[np.ndarray]) -> np.ndarray:
        """The mean of an array for each scale."""
        if len(self.scales) == 1:
            return next(each)
        total, term = np.zeros(self.lattice.padded), memory.empty(*self.lattice.padded)
        for scale, slots in zip(self.scales, each, strict=True):
            total += np.multiply(slots, scale.chance, out=term)
        return total

    def forward(self, mass: np.ndarray, sharpen: bool = True) -> tuple[np.ndarray, np.ndarray]:
        moved, spills = self.shift.deposit(mass), np.zeros((len(self.scales), self.lattice.dims, 2))
        each = (noise.forward(moved, spilled, sharpen) for noise, spilled in zip(self.noises, spills, strict=True))
        cells, outside = self.lattice.crop(self._mixed(each))
        for scale, spilled in zip(self.scales, spills, strict=True):
            outside += scale.chance * spilled
        routes = self._stray_routes(mass)
        for chance, route in routes:
            more, further = route.forward(chance * mass[self.shift.strays], sharpen)
            cells, outside = cells + more, outside + further
        if not routes:
            for end, points in self.shift.past.items():
                outside[end] += mass[points].sum()
        return cells, outside

    def backward(self, values: np.ndarray, mass: np.ndarray, sharpen: bool) -> np.ndarray:
        slots, strays = self.lattice.pad(values), self.shift.strays
        found = self.shift.gather(self._mixed(noise.backward(slots, sharpen) for noise in self.noises))
        found[strays] = 0
        for chance, route in self._stray_routes(mass):
            found[strays] += chance * route.backward(values, mass[strays], sharpen)
        return found


def _spline(place: Value, lowest: Value, highest: Value) -> tuple[Value, list[Value]]:
    """The first of the slots that share a point, and their weights. The second is kept between these bounds."""
    whole = minimum(highest, maximum(lowest, call("floor", place)))
    after = place - whole
    before = 1 - after
    outer, inner = lambda u: u * u * u * (1 / 6), lambda u: 2 / 3 - u * u * (1 - 0.5 * u)
    return convert(whole, INT) - 1, [outer(before), inner(after), inner(before), outer(after)]


def _taps(place: Value, count: Value, between: bool, wraps: bool) -> list[tuple[Value, Value]]:
    """The slots along one axis that share a point, and their weights."""
    if between:
        first, weights = _spline(place, *((-1.0, count + 0.0) if wraps else (1.0, count - 3.0)))
    else:
        first, weights = convert(minimum(count + 0.0, maximum(-1.0, call("rint", place))), INT), [1.0]
    slots = [first + i for i in range(len(weights))]
    if wraps:
        slots = [select(i < 0, i + count, select(i < count, i, i - count)) for i in slots]
    if wraps or not between:
        slots = [minimum(maximum(i, 0), count - 1) for i in slots]
    return list(zip(slots, weights, strict=True))


@kernel
def _kernel(between: tuple[bool, ...], wraps: tuple[bool, ...], gather: bool) -> Program:
    p, dims = Program(), len(wraps)
    slots = p.vector("slots", "slots", writable=not gather)
    values = p.array("values", ("points",), writable=gather)
    places, counts = p.array("places", ("axes", "points")), [p.number(INT) for _ in range(dims)]
    width = _TAPS if between[-1] and not wraps[-1] else 1  # neighbours along the last axis make one SIMD value
    for k in p.loop(p.size("points")):
        mass = 1.0 if gather else values[k]
        with p.when(mass > 0):
            lines = [_taps(places[i, k], counts[i], between[i], wraps[i]) for i in range(dims)]
            if width > 1:
                lines[-1] = [(lines[-1][0][0], pack([weight for _, weight in lines[-1]]))]
            taps = [(0, mass)]
            for count, line in zip(counts, lines, strict=True):
                taps = [(slot * count + i, share * weight) for slot, share in taps for i, weight in line]
            if gather:
                found = sum(weight * slots.at(slot).load(width) for slot, weight in taps)
                values[k] = sum(lane(found, i) for i in range(width))
            else:
                for slot, weight in taps:
                    slots.at(slot).store(slots.at(slot).load(width) + weight, width)
    return p
