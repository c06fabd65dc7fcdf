"""Inside a program, the weights with which one point's noise falls on the nodes of one axis."""

import math
from typing import Any, NamedTuple

from ...compiler.graph import INT, Value, across_lanes, call, maximum, minimum, pack, select
from ...compiler.program import Variable, View
from ..sampling.fragment import length
from .lattice import RESOLVED, Ruler

WIDE = 4  # weights in a SIMD value


class NodeRange(NamedTuple):
    """Nodes from `low` up to `high`, whose weights are the line's times `scale`."""

    low: Value
    high: Value
    scale: Value
    mean: Value
    var: Value  # which may be more than was asked for


class Line:
    """An axis's extended `nodes`, the `slots` that they belong to, and the `weights` of the latest window."""

    def __init__(self, ruler: Ruler, weights: View) -> None:
        self.p = p = weights.program
        self.ruler, self.weights = ruler, weights
        self.nodes, self.slots, self.bits = ruler.nodes, ruler.slots, ruler.bits
        self.last = length(ruler.slots) - 2
        self.guesses = [p.variable(1) for _ in range(3)]

    def _find(self, place: Value, index: Variable) -> Value:
        """The last node at or below a place, but never the first or the last of all. It is likely near `index`."""
        p, nodes = self.p, self.nodes
        index.value = minimum(index.value + select(nodes[index.value + 1] <= place, 1, 0), self.last)
        with p.when(~((nodes[index.value] <= place) & (place < nodes[index.value + 1]))):
            index.value = 1
            bit = p.variable(p.graph.operand(1, INT) << self.bits)
            for _ in p.loop(self.bits):
                bit.value = bit.value >> 1
                further = minimum(index.value + bit.value, self.last)
                index.value = select(nodes[further] <= place, further, index.value)
        return index.value

    def weigh(self, mean: Value, var: Value, reach: Value, box: bool) -> NodeRange:
        """A Gaussian out to `reach` standard deviations, or a box. A narrow Gaussian is taken for a box too."""
        p, nodes = self.p, self.nodes
        mean, var = minimum(nodes[self.last], maximum(nodes[1], self.ruler.near(mean))), maximum(0.0, var)
        radius = call("sqrt", var) * (math.sqrt(3) if box else reach)
        low = p.variable(self._find(mean - radius, self.guesses[0]))
        high = p.variable(minimum(self._find(mean + radius, self.guesses[1]) + 1, self.last) + 1)
        if box:
            total, realised = self._share(low.value, high.value, mean, radius)
            return NodeRange(low.value, high.value, 1 / total, mean, realised)
        below = self._find(mean, self.guesses[2])
        gap = nodes[below + 1] - nodes[below]
        narrow = var < RESOLVED * gap * gap
        total, realised = p.variable(0.0), p.variable(var)
        with p.when(~narrow):
            total.value = self._sample(low.value, high.value, mean, var)
        with p.when(narrow):
            low.value = maximum(low.value, below - 3)
            high.value = minimum(high.value, below + 5)
            half = call("sqrt", 3 * maximum(var - gap * gap / 6, 0.0))  # sharing adds the rest
            total.value, realised.value = self._share(low.value, high.value, mean, half)
        return NodeRange(low.value, high.value, 1 / total.value, mean, realised.value)

    def _blocks(self, low: Value, high: Value, weigh: Any) -> Any:
        """Store `weigh(node before, node, node after)` for each node, and yield each block of weights and nodes."""
        for j in self.p.loop(low, high, WIDE):
            before, x, after = (self.nodes.at(j + i).load(WIDE) for i in (-1, 0, 1))
            weights = select(pack([j + i for i in range(WIDE)]) < high, weigh(before, x, after), 0.0)
            self.weights.at(j).store(weights, WIDE)
            yield weights, x

    def _sample(self, low: Value, high: Value, mean: Value, var: Value) -> Value:
        """Weigh by a Gaussian's density, and return the sum."""
        total, rate = self.p.variable(0.0, WIDE), -0.5 / var
        density = lambda before, x, after: call("exp", maximum(rate * (x - mean) ** 2, -700.0)) * (after - before)
        for weights, _ in self._blocks(low, high, density):
            total.value += weights
        return across_lanes(total.value, WIDE)

    def _share(self, low: Value, high: Value, mean: Value, half: Value) -> tuple[Value, Value]:
        """Weigh by a box's overlaps, and return their sum and their variance."""
        total, second = self.p.variable(0.0, WIDE), self.p.variable(0.0, WIDE)
        overlap = lambda before, x, after: _overlap(mean - x, half, x - before, after - x)
        for weights, x in self._blocks(low, high, overlap):
            total.value += weights
            second.value += weights * (x - mean) ** 2
        whole = across_lanes(total.value, WIDE)
        return whole, across_lanes(second.value, WIDE) / whole


def _overlap(offset: Value, half: Value, left: Value, right: Value) -> Value:
    """The average over a box of a node's linear interpolation weight. Such weights keep the mean on any cells."""
    rise, fall = 1 / left, 1 / right

    def integral(u: Value) -> Value:
        rising = minimum(maximum(u + left, 0.0), left)
        falling = minimum(maximum(right - u, 0.0), right)
        return rising * rising * rise - falling * falling * fall

    point = 1 - maximum(-offset * rise, offset * fall)
    weight = select(half > 1e-5 * left, (integral(offset + half) - integral(offset - half)) * (0.25 / half), point)
    return select(weight > 1e-10, weight, 0.0)
