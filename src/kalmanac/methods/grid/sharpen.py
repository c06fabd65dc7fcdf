"""Take back the variance that sharing a point among neighbouring cells adds.

`excess` is that variance along one axis: one number, or one for each slot. Arrays are padded, and change in place.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...compiler.graph import Value, maximum, minimum, select
from ...compiler.program import Program, View
from ..sampling.fragment import Array, length
from .lattice import Lattice
from .loops import cellwise, copy_cells, fill, lines_along, nested_loops, peak_of, room, sum_of

_TAKEN = 0.9  # the most that a cell can lose, so that what is positive stays so
_STRONGEST = 0.6  # of the excess, in cells squared
_TINY = 1e-300


class Lines(NamedTuple):
    """The slots as three axes, with the one to sharpen in the middle."""

    shape: tuple[Value, Value, Value]
    gaps: Value
    wraps: Value  # one or zero

    def slots(self, p: Program) -> Iterator[tuple[Value, Value, Value, Value]]:
        """Each slot's place in its line, and then the slot below, itself and the one above, round the ends."""
        _, count, inner = self.shape
        for i, j, k in nested_loops(p, self.shape):
            steps = select(j > 0, j - 1, count - 1), j, select(j + 1 < count, j + 1, 0)
            below, here, above = ((i * count + step) * inner + k for step in steps)
            yield j, below, here, above

    def write_shares(self, down: View, up: View, excess: View) -> None:
        """What a cell would hand to the one below and the one above, to gain this variance and keep its mean."""
        for j, _, here, _ in self.slots(down.program):
            below, above = self.gaps[j], self.gaps[j + 1]
            strength = excess[minimum(here, length(excess) - 1)] / (below * above)
            inner = select((j > 0) & (j + 1 < self.shape[1]), 1.0, self.wraps)
            strength = minimum(maximum(strength, -_STRONGEST), _STRONGEST) * (inner / (below + above))
            down[here], up[here] = strength * above, strength * below


def _operands(lattice: Lattice, slots: Array, axis: int, excess: Array, spares: int) -> tuple[object, ...]:
    lines = Lines(lines_along(lattice.padded, axis), lattice.rulers[axis].gaps, float(lattice.wraps[axis]))
    return slots, tuple(room(slots, *lattice.padded) for _ in range(spares)), excess, lines


def sharpen_mass(lattice: Lattice, mass: Array, axis: int, excess: Array) -> None:
    """Each cell draws from both neighbours in balance, so every peak keeps its probability and its mean."""
    _sharpen_mass(*_operands(lattice, mass, axis, excess, spares=4))


def sharpen_values(lattice: Lattice, values: Array, axis: int, excess: Array) -> None:
    """The same for a positive function of the cells, which the smoother is about to average."""
    _sharpen_values(*_operands(lattice, values, axis, excess, spares=3))


@cellwise(2)
def _sharpen_mass(p: Program, mass: View, spares: Sequence[View], excess: View, lines: Lines) -> None:
    down, up, sharp, work = spares
    lines.write_shares(down, up, excess)

    def handed(values: View, below: Value, above: Value) -> Value:
        return values[above] * down[above] + values[below] * up[below]

    with p.when(peak_of(lambda share: -share, down) > 0):  # too little was added
        lack = lambda share: maximum(-share, 0.0)
        for _, below, here, above in lines.slots(p):
            kept = mass[here] * (1 - lack(down[here]) - lack(up[here]))
            work[here] = kept + mass[above] * lack(down[above]) + mass[below] * lack(up[below])
        copy_cells(mass, work)
        for shares in down, up:
            fill(shares, lambda share: maximum(share, 0.0), shares)
    # The draw is in proportion to the sharp mass. Mass squared over blurred mass estimates that, in the tails too.
    for _, below, here, above in lines.slots(p):
        work[here] = mass[here] * (1 - down[here] - up[here]) + handed(mass, below, above)
    fill(sharp, lambda x, blurred: x / (blurred + _TINY) * x, mass, work)
    fill(sharp, lambda x, scale: x * scale, sharp, sum_of(mass) / (sum_of(sharp) + _TINY))
    for _, below, here, above in lines.slots(p):
        work[here] = handed(sharp, below, above)
    allowed = fill(work, lambda x, asked: x / (asked * (1 / _TAKEN) + _TINY), mass, work)
    for _, below, here, above in lines.slots(p):
        sharp[here] *= minimum(minimum(1.0, allowed[below]), allowed[above])
    for _, below, here, above in lines.slots(p):
        mass[here] = sharp[here] * (down[here] + up[here]) + mass[here] - handed(sharp, below, above)


@cellwise(2)
def _sharpen_values(p: Program, values: View, spares: Sequence[View], excess: View, lines: Lines) -> None:
    down, up, sharp = spares
    lines.write_shares(down, up, excess)

    def bend(x: View, below: Value, here: Value, above: Value) -> Value:
        return down[here] * (x[below] - x[here]) + up[here] * (x[above] - x[here])

    for _, below, here, above in lines.slots(p):
        x = values[here]
        sharp[here] = x * (x / maximum(x + bend(values, below, here, above), (1 - _TAKEN) * x + _TINY))
    for _, below, here, above in lines.slots(p):
        values[here] = maximum(values[here] - bend(sharp, below, here, above), (1 - _TAKEN) * values[here])
