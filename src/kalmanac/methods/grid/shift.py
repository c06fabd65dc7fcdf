"""The fast prediction, for even cells and one noise for all: move each cell's mass, then blur the whole grid."""

import itertools
import math
from functools import cache
from typing import Any

import numpy as np

from ...compiler import jit
from ...compiler.graph import INT, call, convert, maximum, minimum, select
from ...compiler.program import Program
from .blur import Pass, lattice_directions
from .lattice import ON_CENTRE, REACH, Lattice
from .scatter import Scattered
from .sharpen import sharpen_mass, sharpen_values

_SPLINE_VARIANCE = 1 / 3  # in cells squared, wherever between two centres a point falls
_OBLIQUE_REACH = 12.0  # standard deviations, for a pass across the axes, which needs a border as wide
_NEGLIGIBLE = 1e-9
_THINNEST = 0.02  # variance across a correlated noise, which keeps its directions to a few cells long


class Shift:
    """Points moved to `means`, (N, dims), ready for any Gaussian noise."""

    def __init__(self, lattice: Lattice, means: np.ndarray) -> None:
        self.lattice, self.places, between = lattice, np.empty((lattice.dims, len(means))), []
        self.past: dict[tuple[int, int], np.ndarray] = {}  # by axis and end, the points that land beyond the margin
        taken = np.zeros(len(means), bool)
        for axis, x, place in zip(lattice.axes, means.T, self.places, strict=True):
            np.multiply(axis.near(x) - (axis.centres[0] - axis.margin * axis.step), 1 / axis.step, out=place)
            off = lambda places: bool(abs(places - np.rint(places)).max() > ON_CENTRE)
            between.append(off(place[:: len(place) // 50 + 1]) or off(place))
            if not axis.wraps and not 1 <= place.min() <= place.max() <= axis.count + 2 * axis.margin - 2:
                ends = place < 1, place > axis.count + 2 * axis.margin - 2
                for end, past in enumerate(ends):
                    self.past[len(between) - 1, end] = np.flatnonzero(past & ~taken)
                    taken |= past
        self.between, self.strays = tuple(between), np.flatnonzero(taken)

    def _run(self, slots: np.ndarray, values: np.ndarray, gather: bool) -> None:
        kernel = _kernel(self.between, tuple(axis.wraps for axis in self.lattice.axes), gather)
        jit.checked(kernel(slots.reshape(-1), values, *self.places, *self.lattice.padded))

    def deposit(self, mass: np.ndarray) -> np.ndarray:
        self._run(slots := np.zeros(self.lattice.padded), mass, gather=False)
        return slots

    def gather(self, slots: np.ndarray) -> np.ndarray:
        self._run(np.ascontiguousarray(slots), found := np.empty(self.places.shape[1]), gather=True)
        return found


class Noise:
    """What is left of a covariance after a deposit: passes that add to it, and an excess to take back."""

    def __init__(self, lattice: Lattice, cov: np.ndarray, between: tuple[bool, ...], deep: bool) -> None:
        steps = np.array([axis.step for axis in lattice.axes])
        rest = cov / np.outer(steps, steps)
        scale = np.sqrt(rest.diagonal())
        coupled = np.flatnonzero((abs(rest - np.diag(rest.diagonal())) > 1e-12 * np.outer(scale, scale)).any(axis=0))
        rest -= np.diag(between) * _SPLINE_VARIANCE
        excess, units = np.maximum(-rest.diagonal(), 0), np.eye(lattice.dims, dtype=int)
        directions = [(units[i], rest[i, i]) for i in range(lattice.dims) if i not in coupled]
        if len(coupled):
            block = rest[np.ix_(coupled, coupled)]
            excess[coupled] = max(_THINNEST - np.linalg.eigvalsh(block)[0], 0)
            directions += [(e @ units[coupled], var) for e, var in lattice_directions(block + np.diag(excess[coupled]))]
        reaches = [REACH if deep or np.count_nonzero(e) == 1 else _OBLIQUE_REACH for e, _ in directions]
        self.passes = [
            Pass.of(lattice, e, var, x) for (e, var), x in zip(directions, reaches, strict=True) if var > 1e-14
        ]
        self.reach = min(reaches)
        self.excess = [(i, excess[i] * steps[i] ** 2) for i in np.flatnonzero(excess).tolist()]


class Convolved:
    """A weighted sum of Gaussians about the same `means`, (N, dims), each with one covariance for all the points."""

    def __init__(self, lattice: Lattice, means: np.ndarray, covs: list[tuple[float, np.ndarray]], deep: bool) -> None:
        self.lattice, self.shift = lattice, Shift(lattice, means)
        self.noises = [(share, Noise(lattice, cov, self.shift.between, deep)) for share, cov in covs]
        self.reach = min(noise.reach for _, noise in self.noises)
        self.means, self.covs, self.deep = means[self.shift.strays], covs, deep

    def _strays(self, mass: np.ndarray) -> list[tuple[float, Scattered]]:
        """Routes for the points that land well outside, from where noise can bring some back, if they hold anything."""
        if mass[self.shift.strays].sum() <= _NEGLIGIBLE * mass.sum():
            return []
        return [(share, Scattered(self.lattice, self.means, cov[None], False, self.deep)) for share, cov in self.covs]

    def forward(self, mass: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where the points' mass goes: to the cells, and beyond each end of each axis."""
        lattice, strays, spilled = self.lattice, self.shift.strays, np.zeros((self.lattice.dims, 2))
        routes, astray, total = self._strays(mass), mass[strays], np.zeros(0)
        for end, points in () if routes else self.shift.past.items():
            spilled[end] = mass[points].sum()
        if len(strays):
            mass = mass.copy()
            mass[strays] = 0
        moved = self.shift.deposit(mass)
        for share, noise in self.noises:
            slots = moved if share == 1 else share * moved
            for each in noise.passes:
                spilled += each.spilled(lattice, slots)
                slots = each(lattice, slots)
            for axis, excess in noise.excess:
                slots = sharpen_mass(lattice, slots, axis, excess)
            total = total + slots if total.size else slots
        cells, outside = lattice.crop(total)
        for share, route in routes:
            more, further = route.forward(share * astray)
            cells, outside = cells + more, outside + further
        return cells, outside + spilled

    def backward(self, values: np.ndarray, mass: np.ndarray) -> np.ndarray:
        """For each point, the expectation of the cells' `values` where it goes."""
        lattice, total = self.lattice, np.zeros(self.lattice.padded)
        for share, noise in self.noises:
            slots = lattice.pad(values)
            for axis, excess in noise.excess:
                slots = sharpen_values(lattice, slots, axis, excess)
            for each in reversed(noise.passes):
                slots = each(lattice, slots)
            total += share * slots
        found, strays = self.shift.gather(total), self.shift.strays
        found[strays] = sum(share * route.backward(values, mass[strays]) for share, route in self._strays(mass))
        return found


def _taps(place: Any, count: Any, between: bool, wraps: bool) -> list[tuple[Any, Any]]:
    """The slots that share a point, and their weights: a cubic B-spline, unless every point is on a centre."""
    place = minimum(count + 1.0, maximum(-2.0, place))
    whole = call("floor" if between else "rint", place)
    f, g, first = place - whole, 1 - (place - whole), convert(whole, INT)
    outer, inner = lambda u: u * u * u * (1 / 6), lambda u: 2 / 3 - u * u * (1 - 0.5 * u)
    taps = [(first - 1, outer(g)), (first, inner(f)), (first + 1, inner(g)), (first + 2, outer(f))]
    taps = taps if between else [(first, 1.0)]
    if wraps:
        taps = [(select(i < 0, i + count, select(i < count, i, i - count)), weight) for i, weight in taps]
    return [(minimum(maximum(i, 0), count - 1), weight) for i, weight in taps]


@cache
def _kernel(between: tuple[bool, ...], wraps: tuple[bool, ...], gather: bool) -> jit.Kernel:
    p = Program()
    slots, values = p.array("slots", ("slots",), writable=not gather), p.array("values", ("points",), writable=gather)
    places = [p.array(f"places{i}", ("points",)) for i in range(len(wraps))]
    counts = [p.number(INT) for _ in wraps]
    for k in p.loop(p.size("points")):
        lines = [_taps(x[k], counts[i], between[i], wraps[i]) for i, x in enumerate(places)]
        start = 1.0 if gather else values[k]
        taps = [
            (
                sum(i * math.prod(counts[axis + 1 :]) for axis, (i, _) in enumerate(each)),
                math.prod((weight for _, weight in each), start=start),
            )
            for each in itertools.product(*lines)
        ]
        if gather:
            values[k] = sum(weight * slots[i] for i, weight in taps)
        else:
            with p.when(start > 0):
                for i, weight in taps:
                    slots[i] += weight
    return jit.compile_program(p)
