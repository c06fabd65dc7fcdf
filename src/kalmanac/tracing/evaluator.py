"""A traced function inside a program, where it can be evaluated at the program's own values."""

import math
from typing import Any

import numpy as np

from ..compiler.derive import evaluate
from ..compiler.program import Program
from .constants import Constants
from .expression import Expression


class Evaluator:
    def __init__(self, program: Program, constants: Constants, traced: Expression) -> None:
        self.program, self.constants, self.traced = program, constants.functions[traced], traced

    def _given(self, x: np.ndarray, arguments: dict[str, Any], extras: Any = ()) -> list[Any]:
        parts = [x, *(arguments[name] for name in self.traced.arguments), list(extras)]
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
        traced, given = self.traced, self._given(x, arguments, extras)
        leaves = {node.index: value for node, value in zip(traced.leaves, given, strict=True)}
        seeds = {node.index: seed for node, seed in zip(traced.state, seeds, strict=False)}
        return evaluate(outputs, leaves, self.constants.slots, seeds)

    def slopes(self, x: np.ndarray, arguments: dict[str, Any], variances: Any) -> np.ndarray:
        """The Jacobian of the first array, by columns. `variances()` sizes the steps if it must be differenced."""
        traced, given = self.traced, self._given(x, arguments)
        shape = traced.domain.dims, traced.space.dims
        if traced.opaque:
            handle = self.constants[traced.opaque[1]][0]
            return self.program.call_back(handle, [*given, *variances()], math.prod(shape)).reshape(shape)
        values, tangents = self.evaluate(traced.arrays[0].tolist(), x, arguments, seeds=traced.domain.seeds(x))
        return traced.space.jacobian(np.array(values, object), tangents, shape[0])
