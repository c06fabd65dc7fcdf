"""A traced function inside a program, where it can be evaluated at the program's own values."""

import math
from typing import Any

import numpy as np

from ..compiler import arrays
from ..compiler.derive import Evaluation, evaluate, jacobian_cost
from ..compiler.graph import ARRAY, INT, Node, Value, ancestors, convert, is_zero, total
from ..compiler.program import Program
from ..compiler.stored import depth_of
from ..linalg.looped import MOST_COMPILED, Looped
from ..linalg.workspace import Matrix
from ..model.linearize import difference_step
from .constants import Constants
from .expression import Expression

MOST_LOOPED = 25_000  # nodes, whose slopes compile as the body of a loop


class Evaluator:
    extras: Any = ()  # for calls that give none

    def __init__(self, program: Program, constants: Constants, traced: Expression) -> None:
        self.program, self.constants, self.traced = program, constants.functions[traced], traced

    def _given(self, x: np.ndarray, arguments: dict[str, Any], extras: Any = ()) -> list[Any]:
        parts = [x, *(arguments[name] for name in self.traced.arguments), list(extras) or list(self.extras)]
        return [value for part in parts for value in np.asarray(part, object).ravel().tolist()]

    def __call__(self, x: np.ndarray, arguments: dict[str, Any], extras: Any = ()) -> list[Any]:
        """The reader's arrays at the state x. A `Table` comes back as it is."""
        traced, given = self.traced, self._given(x, arguments, extras)
        if traced.opaque:
            return traced.regroup(
                self.program.call_back(self.constants[traced.opaque[0]][0], given, len(traced.outputs))
            )
        return traced.regroup(self.evaluate(traced.outputs, x, arguments, extras)[0])

    def evaluate(
        self, outputs: list[Any], x: np.ndarray, arguments: dict[str, Any], extras: Any = (), seeds: Any = ()
    ) -> tuple[list[Any], list[Any]]:
        """Some of the function's expressions at x, and their tangents if `seeds` has that of each coordinate."""
        seeds = {node.index: seed for node, seed in zip(self.traced.state, seeds, strict=False)}
        return evaluate(outputs, self._leaves(x, arguments, extras), self.constants.slots, seeds)

    def _leaves(self, x: np.ndarray, arguments: dict[str, Any], extras: Any = ()) -> dict[int, Value]:
        given = self._given(x, arguments, extras)
        return {node.index: value for node, value in zip(self.traced.leaves, given, strict=True)}

    @property
    def is_dense(self) -> bool:
        """Whether the Jacobian is so much larger than the function that it is best left to `looped_slopes`."""
        nodes = ancestors(self.traced.arrays[0].flat)
        cost = jacobian_cost(nodes, list(self.traced.state))
        return cost == math.inf or (cost > max(MOST_COMPILED, 15 * len(nodes)) and len(nodes) < MOST_LOOPED)

    def looped_slopes(self, ws: Looped, x: np.ndarray, arguments: dict[str, Any]) -> Matrix:
        """As `slopes`, but in memory, by code that grows with the function and not with its Jacobian."""
        traced, state = self.traced, [node.index for node in self.traced.state]
        at = Evaluation(traced.arrays[0].tolist(), self._leaves(x, arguments), self.constants.slots, state)
        seeds, y = list(traced.domain.seeds(x)), np.array(at.outputs, object)

        def column(direction: list[Value]) -> np.ndarray:
            along = [{0: total(slope * direction[j] for j, slope in seed.items())} for seed in seeds]
            return traced.space.jacobian(y, at.tangents(dict(zip(state, along, strict=True))), 1)[0]

        pulled = [y[field.coordinates] for field in traced.space.fields if not field.manifold.flat]
        factors = [*at.factors(), *pulled, *(slope for seed in seeds for slope in seed.values())]
        return ws.by_directions(traced.domain.dims, traced.space.dims, column, max(map(depth_of, factors)))

    def lookups(self) -> list[Node]:
        """The entries of the state that the function picks at run time, as in `x[3 + 2 * which]`.

        There are none if it does more than that with arrays of the state, or has too many slopes to write out.
        """
        traced, nodes = self.traced, ancestors(self.traced.arrays[0].flat)
        plain = self._plain_errors()
        is_plain = lambda array: array.op == "array" and all(entry.index in plain for entry in array.args)
        found = [node for node in nodes if node.op == "load" and is_plain(node.args[0])]
        if not found or any(node.op == "product" for node in nodes):
            return []
        picked = {node.index for node in found}
        if any(node.op == "load" and node.args[0].op == "array" and node.index not in picked for node in nodes):
            return []
        scalars = [node for node in nodes if node.kind != ARRAY]
        return found if jacobian_cost(scalars, [*traced.state, *found]) <= MOST_COMPILED else []

    def _plain_errors(self) -> dict[int, int]:
        """The error component of each coordinate that has one of its own, by the index of its symbol."""
        sources = enumerate(self.traced.domain.sources())
        return {self.traced.state[span[0]].index: i for i, span in sources if len(span) == 1}

    def scattered_slopes(self, ws: Looped, x: np.ndarray, arguments: dict[str, Any], lookups: list[Node]) -> Matrix:
        """As `slopes`, but in memory, where those on each of the `lookups` are added to the row that it picks."""
        traced, n, plain = self.traced, self.traced.domain.dims, self._plain_errors()
        seeds = {node.index: seed for node, seed in zip(traced.state, traced.domain.seeds(x), strict=True)}
        seeds |= {node.index: {n + i: 1.0} for i, node in enumerate(lookups)}
        at = Evaluation(traced.arrays[0].tolist(), self._leaves(x, arguments), self.constants.slots, seeds)
        slopes = traced.space.jacobian(np.array(at.outputs, object), at.tangents(seeds), n + len(lookups))
        matrix = ws.zeros(n, traced.space.dims)
        for place, slope in np.ndenumerate(slopes[:n]):
            if not is_zero(slope):
                matrix[place] = slope
        for node, row in zip(lookups, slopes[n:], strict=True):
            array, index = node.args
            errors = np.array([plain[entry.index] for entry in array.args], float)
            j = convert(arrays.load(errors, at.values[index.index]), INT)
            for i, slope in enumerate(row):
                matrix[j, i] += slope
        return matrix

    def differenced(self, x: np.ndarray, arguments: dict[str, Any], variances: Any) -> tuple[list[Any], np.ndarray]:
        """The arrays and the `slopes` of a function that runs as Python. The `variances` size the steps."""
        traced = self.traced
        assert traced.opaque
        count, shape = len(traced.outputs), (traced.domain.dims, traced.space.dims)
        given = [*self._given(x, arguments), *map(difference_step, traced.domain.magnitudes(x), variances)]
        found = self.program.call_back(self.constants[traced.opaque[1]][0], given, count + math.prod(shape))
        return traced.regroup(found[:count]), found[count:].reshape(shape)

    def slopes(self, x: np.ndarray, arguments: dict[str, Any]) -> np.ndarray:
        """The Jacobian of the first array, by columns."""
        traced = self.traced
        values, tangents = self.evaluate(traced.arrays[0].tolist(), x, arguments, seeds=traced.domain.seeds(x))
        return traced.space.jacobian(np.array(values, object), tangents, traced.domain.dims)
