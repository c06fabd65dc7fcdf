"""The fast prediction, for even cells and one noise for all: move each cell's mass, then blur the whole grid."""

from collections.abc import Iterator, Sequence

import numpy as np

from ...compiler import memory
from ...compiler.graph import INT, Value, across_lanes, both, call, convert, maximum, minimum, pack, select
from ...compiler.program import Program, View
from ..sampling.fragment import Array, length
from .bayes import NEGLIGIBLE
from .blur import Pass, lattice_directions
from .lattice import ON_CENTRE, REACH, Lattice, Ruler
from .loops import cellwise, columns_of, fill, peak_of, room, sums
from .parts import Scale, coupled_axes
from .scatter import Scattered
from .sharpen import sharpen_mass, sharpen_values

_TAPS = 4  # slots along an axis that share a point between two centres, by a cubic B-spline
SPLINE_VARIANCE = 1 / 3  # in cells squared, wherever between two centres a point falls
_OBLIQUE_REACH = 12.0  # standard deviations, for a pass across the axes, which needs a border as wide
LEAST_BLUR = 1e-14  # in cells squared
_THINNEST = 0.02  # variance across a correlated noise, which keeps its directions to a few cells long


class Shift:
    """Points moved to `means`, a vector for each axis, ready for any Gaussian noise.

    A stray is one that lands beyond the margin. `between` says for each axis whether any point misses the centres.
    """

    def __init__(self, lattice: Lattice, means: tuple[Array, ...]) -> None:
        self.lattice, count = lattice, means[0].shape[0]
        self.places = tuple(room(means[0], count) for _ in means)  # in slots
        self.ends = room(means[0], count)  # the number of the end past which each point strays, or -1
        misses = _place(self.ends, self.places, means, lattice.rulers, lattice.padded, wraps=lattice.wraps)
        self.between = tuple(miss > ON_CENTRE for miss in misses)

    def share(self, slots: Array, values: Array, between: Sequence[Value], gather: bool) -> None:
        """Deposit the values of all but the strays in the slots, or else gather them from there."""
        lattice = self.lattice
        _share(
            slots, values, self.places, self.ends, lattice.padded, between=between, wraps=lattice.wraps, gather=gather
        )

    def deposit(self, mass: Array) -> Value:
        self.share(slots := room(mass, *self.lattice.padded), mass, self.between, gather=False)
        return slots

    def gather(self, slots: Array) -> Value:
        self.share(slots, found := room(slots, *self.ends.shape), self.between, gather=True)
        return found

    def strayed(self, mass: Array) -> tuple[np.ndarray, Value]:
        """The strays' mass beyond each end, (dims, 2), and whether it is enough that what comes back matters."""
        *spills, whole = _strayed(mass, self.ends, dims=self.lattice.dims)
        return np.array(spills).reshape(-1, 2), sum(spills) > NEGLIGIBLE * whole


class Noise:
    """What is left of a covariance after a deposit: passes that add to it, and an excess to take back."""

    def __init__(self, lattice: Lattice, cov: np.ndarray, between: tuple[bool, ...], stds: float, deep: bool) -> None:
        self.lattice, units = lattice, np.eye(lattice.dims, dtype=int)
        coupled = coupled_axes(cov[None])
        rest = cov / np.outer(lattice.steps, lattice.steps) - SPLINE_VARIANCE * units * between
        excess = np.maximum(-rest.diagonal(), 0)
        directions = [(units[i], rest[i, i]) for i in range(lattice.dims) if i not in coupled]
        if coupled:
            block = rest[np.ix_(coupled, coupled)]
            excess[coupled] = max(_THINNEST - np.linalg.eigvalsh(block)[0], 0)
            directions += [(e @ units[coupled], var) for e, var in lattice_directions(block + np.diag(excess[coupled]))]
        self.excess = [(i, np.array([x])) for i, x in enumerate(excess * lattice.steps**2) if x]
        self.reach, self.passes = REACH, []
        for direction, var in directions:
            reach = REACH if deep or np.count_nonzero(direction) == 1 else _OBLIQUE_REACH
            self.reach = min(self.reach, reach)
            if var > LEAST_BLUR:
                self.passes.append(Pass(lattice, direction.tolist(), float(var), min(reach, stds)))

    def forward(self, slots: np.ndarray, spilled: np.ndarray, sharpen: bool) -> np.ndarray:
        """Adds to `spilled` what goes beyond the margins."""
        for blur in self.passes:
            blur.add_spill(spilled, slots)
            slots = blur(slots)
        for axis, excess in self.excess if sharpen else ():
            sharpen_mass(self.lattice, slots := memory.copy(slots), axis, excess)
        return slots

    def backward(self, slots: np.ndarray, sharpen: bool) -> np.ndarray:
        for axis, excess in self.excess if sharpen else ():
            sharpen_values(self.lattice, slots := memory.copy(slots), axis, excess)
        for blur in reversed(self.passes):
            slots = blur(slots)
        return slots


class Convolved:
    """A route for a sum of Gaussians about the same `means`, (N, dims), with multiples of one covariance."""

    def __init__(self, lattice: Lattice, means: np.ndarray, cov: np.ndarray, scales: list[Scale], deep: bool) -> None:
        self.lattice, self.cov, self.scales, self.deep = lattice, cov, scales, deep
        self.shift = Shift(lattice, columns_of(means))
        self.strays = np.flatnonzero(self.shift.ends >= 0)
        self.stray_means = means[self.strays]
        self.noises = [Noise(lattice, scale.factor * cov, self.shift.between, scale.reach, deep) for scale in scales]
        self.reach = min(noise.reach for noise in self.noises)

    def _stray_routes(self, mass: np.ndarray) -> list[tuple[float, Scattered]]:
        """For the points that land well outside, from where noise can bring some back, if they hold anything."""
        if not len(self.strays) or not self.shift.strayed(mass)[1]:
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
            more, further = route.forward(chance * mass[self.strays], sharpen)
            cells, outside = cells + more, outside + further
        if len(self.strays) and not routes:
            outside += self.shift.strayed(mass)[0]
        return cells, outside

    def backward(self, values: np.ndarray, mass: np.ndarray, sharpen: bool) -> np.ndarray:
        slots, strays = self.lattice.pad(values), self.strays
        found = self.shift.gather(self._mixed(noise.backward(slots, sharpen) for noise in self.noises))
        for chance, route in self._stray_routes(mass):
            found[strays] += chance * route.backward(values, mass[strays], sharpen)
        return found


@cellwise(2)
def _place(
    p: Program,
    ends: View,
    places: Sequence[View],
    means: Sequence[View],
    rulers: Sequence[Ruler],
    padded: Sequence[Value],
    *,
    wraps: Sequence[bool],
) -> list[Value]:
    """Returns for each axis the furthest that a point is from a centre."""
    fill(ends, lambda: -1.0)
    for i in reversed(range(len(places))):
        fill(places[i], lambda x, ruler=rulers[i]: (ruler.near(x) - ruler.origin) * (1 / ruler.step), means[i])
        if not wraps[i]:
            past = lambda end, x, i=i: select(x < 1, 2.0 * i, select(x > padded[i] - 2, 2.0 * i + 1, end))
            fill(ends, past, ends, places[i])
    return [peak_of(lambda x: abs(x - call("rint", x)), each) for each in places]


@cellwise()
def _strayed(p: Program, mass: View, ends: View, *, dims: int) -> list[Value]:
    """By each end, and then the whole mass."""
    terms = lambda x, end: [*(select(end == k, x, 0.0) for k in range(2 * dims)), x]
    return sums(2 * dims + 1, terms, mass, ends)


def _spline(place: Value, between: Value, lowest: Value, highest: Value) -> tuple[Value, list[Value]]:
    """The first of the slots that share a point, and their weights. The second is kept between these bounds."""
    place = select(between, place, call("rint", place))
    whole = minimum(highest, maximum(lowest, call("floor", place)))
    after = place - whole
    before = 1 - after
    outer = lambda u: select(between, u * u * u * (1 / 6), 0.0)
    inner = lambda u: select(between, 2 / 3 - u * u * (1 - 0.5 * u), 1 - u)
    return convert(whole, INT) - 1, [outer(before), inner(after), inner(before), outer(after)]


def _taps(place: Value, count: Value, between: Value, wraps: bool) -> list[tuple[Value, Value]]:
    """The slots along one axis that share a point, and their weights."""
    if between is False:
        first, weights = convert(minimum(count + 0.0, maximum(-1.0, call("rint", place))), INT), [1.0]
    else:
        first, weights = _spline(place, between, *((-1.0, count + 0.0) if wraps else (1.0, count - 3.0)))
    slots = [first + i for i in range(len(weights))]
    if wraps:
        slots = [select(i < 0, i + count, select(i < count, i, i - count)) for i in slots]
    if wraps or between is False:
        slots = [minimum(maximum(i, 0), count - 1) for i in slots]
    return list(zip(slots, weights, strict=True))


@cellwise(2)
def _share(
    p: Program,
    slots: View,
    values: View,
    places: Sequence[View],
    ends: View,
    counts: Sequence[Value],
    *,
    between: Sequence[Value],
    wraps: Sequence[bool],
    gather: bool,
) -> None:
    width = 1 if between[-1] is False or wraps[-1] else _TAPS  # neighbours along the last axis make one SIMD value
    fill(values if gather else slots, lambda: 0.0)
    for k in p.loop(length(ends)):
        mass = 1.0 if gather else values[k]
        with p.when(both(mass > 0, ends[k] < 0)):
            lines = [_taps(places[i][k], counts[i], between[i], wraps[i]) for i in range(len(wraps))]
            if width > 1:
                lines[-1] = [(lines[-1][0][0], pack([weight for _, weight in lines[-1]]))]
            taps = [(0, mass)]
            for count, line in zip(counts, lines, strict=True):
                taps = [(slot * count + i, share * weight) for slot, share in taps for i, weight in line]
            if gather:
                found = sum(weight * slots.at(slot).load(width) for slot, weight in taps)
                values[k] = across_lanes(found, width)
            else:
                for slot, weight in taps:
                    slots.at(slot).store(slots.at(slot).load(width) + weight, width)
