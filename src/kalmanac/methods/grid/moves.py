"""A motion inside a program, by the same routes as a `Transition`, for noise that is independent along each axis.

Whatever would need another route fails the step, and Python takes that row.
"""

from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np

from ...compiler.graph import INT, Node, Value, both, convert, either, is_zero, maximum, negate, select, total
from ...compiler.program import Program, View
from ...engine.failure import Fail
from ...engine.step import Arguments, loaded
from ...tracing.constants import Constants
from ..sampling.fragment import input_numbers, is_broken
from ..sampling.mapped import Mapped
from .blur import gaussian_taps, spills
from .divide import BRIDGED, squared_stretch
from .lattice import REACH, Lattice
from .loops import copy_cells, fill, flat_index, lines_along, nested_loops, peak_of, room, sum_of
from .parts import BOX, GAUSSIAN, is_valid
from .scatter import CHEAP, Sources, Windows, window_size
from .sharpen import sharpen_mass, sharpen_values
from .shift import LEAST_BLUR, SPLINE_VARIANCE, Shift
from .transition import varying_outputs

_MOST_PARTS = 4  # each has its own copy of a route's code


class PartForm(NamedTuple):
    """What a trace shows of one of a motion's parts."""

    first: int  # of its numbers
    kind: int
    is_whole: bool  # whether its weight is one
    noise_varies: bool  # with the state


def forms_of(motion: Mapped, dims: int) -> list[PartForm] | None:
    """Those of a motion that `Parts` has read, if it can be compiled."""
    if motion.traced.opaque:
        return None
    forms, width = [], 3 + dims + dims * dims
    outputs, varying = motion.traced.outputs, set(varying_outputs(motion.traced))
    for first in range(0, len(outputs), width):
        kind, weight, _, *moments = outputs[first : first + width]
        if is_zero(weight):
            continue
        couplings = [x for i, x in enumerate(moments[dims:]) if i % (dims + 1)]
        if type(kind) is Node or kind not in (GAUSSIAN, BOX) or not all(map(is_zero, couplings)):
            return None
        noise_varies = not varying.isdisjoint(range(first + 3 + dims, first + width))
        forms.append(PartForm(first, int(kind), type(weight) is not Node and weight == 1, noise_varies))
    return forms if 0 < len(forms) <= _MOST_PARTS else None


def _held(p: Program, value: Value) -> View:
    """A value in memory, where later rows find it."""
    (place := p.scratch(1, may_last=True))[0] = value
    return place


class AxisNoise:
    """What is left of one axis's variance after a deposit: a blur that adds to it, or an excess to take back."""

    def __init__(self, lattice: Lattice, axis: int, var: View, between: Value) -> None:
        p, step, count = var.program, lattice.rulers[axis].step, lattice.padded[axis]
        self.lattice, self.axis, self.wraps = lattice, axis, lattice.wraps[axis]
        rest = var[0] / (step * step) - select(between, SPLINE_VARIANCE, 0.0)
        self.rest, self.excess = _held(p, rest), _held(p, -rest * (step * step))
        with p.when(rest > LEAST_BLUR):
            self.matrix, self.tails = gaussian_taps(var, rest, REACH, count if self.wraps else count + 1, self.wraps)
            self.reach = _held(p, self.matrix.reach)

    def blur(self, slots: View) -> list[Value]:
        """In place. Returns how much goes off each end."""
        p, lines = slots.program, lines_along(self.lattice.padded, self.axis)
        outer, count, inner = lines
        lost = [p.variable(0.0) for _ in range(2)]
        with p.when(self.rest[0] > LEAST_BLUR):
            matrix = self.matrix._replace(reach=convert(self.reach[0], INT))
            if self.wraps:  # each line is given a border from its other end
                border = count // 2
                longer = outer, count + 2 * border, inner
                bordered = _rolled(room(slots, *longer), longer, slots, lines, -border)
                _rolled(slots, lines, matrix.apply(bordered, *longer), longer, border)
            else:
                lost[0].value, lost[1].value = spills(slots, self.tails.part(1, count), lines, matrix.reach)
                copy_cells(slots, matrix.apply(slots, *lines))
        return [each.value for each in lost]

    def has_excess(self) -> Value:
        return self.rest[0] < 0


def _rolled(target: View, shape: tuple[int, ...], source: View, its_shape: tuple[int, ...], shift: int) -> View:
    """Fill each line from so far along the source's, round its ends."""
    count = its_shape[1]
    for i, j, k in nested_loops(target.program, shape):
        place = j + shift
        place = select(place < 0, place + count, select(place < count, place, place - count))
        target[flat_index((i, j, k), shape)] = source[flat_index((i, place, k), its_shape)]
    return target


class Separable(Shift):
    """As `Convolved`."""

    def __init__(self, lattice: Lattice, means: tuple[View, ...], variances: list[View], fail: Fail) -> None:
        super().__init__(lattice, means)
        self.fail = fail
        self.noises = [AxisNoise(lattice, i, variances[i], between) for i, between in enumerate(self.between)]
        self.misses = [_held(means[0].program, select(between, 1.0, 0.0)) for between in self.between]

    def _between(self) -> Iterator[tuple[Value, ...]]:
        """Points that stay on the centres take much less work."""
        p, between = self.ends.program, tuple(miss[0] > 0 for miss in self.misses)
        with p.when(is_any := reduce(either, between)):
            yield between if len(between) > 1 else (True,)
        with p.when(negate(is_any)):
            yield (False,) * len(between)

    def forward(self, mass: View) -> tuple[View, np.ndarray]:
        p, slots = mass.program, room(mass, *self.lattice.padded)
        strayed, matters = self.strayed(mass)
        self.fail(matters)
        for between in self._between():
            self.share(slots, mass, between, gather=False)
        blurred_off = np.array([noise.blur(slots) for noise in self.noises])
        for axis, noise in enumerate(self.noises):
            with p.when(noise.has_excess()):
                sharpen_mass(self.lattice, slots, axis, noise.excess)
        cells, outside = self.lattice.crop(slots)
        return cells, outside + blurred_off + strayed

    def backward(self, values: View, mass: View, sharpen: bool) -> View:
        p, slots, found = mass.program, self.lattice.pad(values), room(mass, *mass.shape)
        self.fail(self.strayed(mass)[1])
        for axis, noise in enumerate(self.noises if sharpen else ()):
            with p.when(noise.has_excess()):
                sharpen_values(self.lattice, slots, axis, noise.excess)
        for noise in reversed(self.noises):
            noise.blur(slots)
        for between in self._between():
            self.share(slots, found, between, gather=True)
        return found


class CompiledMove:
    """Make it ahead of the rows. It plans its routes again only when the motion's arguments change."""

    def __init__(self, lattice: Lattice, motion: Mapped, forms: list[PartForm], constants: Constants) -> None:
        self.lattice, self.motion, self.forms, self.constants = lattice, motion, forms, constants
        self.p = p = constants.view.program
        self.is_planned = p.variable(False)
        self.planned_for = [p.variable(0.0) for x in motion.traced.arguments.values() for _ in range(np.size(x))]
        self.routes: list[tuple[View | None, Separable | Windows]] = []

    def plan(self, arguments: Arguments, fail: Fail) -> None:
        inputs = loaded({name: arguments[name] for name in self.motion.traced.arguments})
        numbers = input_numbers(inputs)
        pairs = list(zip(numbers, self.planned_for, strict=True))
        with self.p.when(negate(reduce(both, [x == last.value for x, last in pairs], self.is_planned.value))):
            fail(is_broken(total(numbers)))
            columns = [room(self.constants.view, self.lattice.size) for _ in range(self.motion.width)]
            self.motion.fill_in_program(columns, self.lattice.points, inputs, self.constants)
            self.routes = [self._route(form, columns[form.first :], fail) for form in self.forms]
            self.is_planned.value = True
            for x, last in pairs:
                last.value = x

    def _route(self, form: PartForm, columns: list[View], fail: Fail) -> tuple[View | None, Separable | Windows]:
        """With the share of each point's mass that goes by it, unless that is all."""
        lattice, dims = self.lattice, self.lattice.dims
        weight, means, covs = columns[1], tuple(columns[3 : 3 + dims]), tuple(columns[3 + dims :][: dims * dims])
        variances = list(covs[:: dims + 1])

        def flaw(weight: Value, *moments: Value) -> Value:
            valid = is_valid(form.kind, weight, 0.0, np.array(moments[:dims]), np.diag(moments[dims:]))
            return select(valid, 0.0, 1.0)

        fail(peak_of(flaw, weight, *means, *variances) > 0)
        for index in nested_loops(self.p, lattice.shape):
            squares = squared_stretch(
                index, means, variances, lattice.rulers, lattice.shape, lattice.angles, lattice.even
            )
            fail(reduce(maximum, squares) >= BRIDGED**2)
        share = None if form.is_whole else weight
        if lattice.even and form.kind == GAUSSIAN:
            if not form.noise_varies:
                return share, Separable(lattice, means, variances, fail)
            spreads = [peak_of(lambda x, first: abs(x - first), var, var[0]) for var in variances]
            fail(total(spreads) == 0)  # then it is a convolution after all
        if form.kind != BOX:
            fail(window_size(lattice, [sum_of(var) / lattice.size for var in variances], REACH) * lattice.size >= CHEAP)
        return share, Windows(lattice, Sources(means, covs, (_held(self.p, 0.0),) * dims), box=form.kind == BOX)

    def forward(self, mass: View) -> tuple[View, np.ndarray]:
        found = [route.forward(_share_of(mass, share)) for share, route in self.routes]
        return _added([cells for cells, _ in found]), reduce(np.add, [outside for _, outside in found])

    def backward(self, values: View, mass: View) -> View:
        each = [_share_of(route.backward(values, _share_of(mass, share), True), share) for share, route in self.routes]
        return _added(each)


def _share_of(mass: View, share: View | None) -> View:
    return mass if share is None else fill(room(mass, *mass.shape), lambda x, weight: x * weight, mass, share)


def _added(arrays: list[View]) -> View:
    return fill(arrays[0], lambda *terms: total(terms), *arrays) if len(arrays) > 1 else arrays[0]
