"""A traced `Flow` inside a program, where its substeps are a loop that runs for as long as the row needs."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..compiler import jit
from ..compiler.graph import Value, ancestors, call, is_zero
from ..compiler.variables import Held
from ..linalg.factors import Factors, apply
from ..linalg.looped import Block, Looped
from ..linalg.workspace import Workspace
from ..model.flow import Flow, Passage
from .evaluator import Evaluator

_UNROLLED = 5  # states, past which a flow's matrices are left to loops


class _BoundFlow(Flow):
    def __init__(self, ws: Workspace, bound: Evaluator, x: np.ndarray, arguments: dict[str, Any]) -> None:
        self.ws, self.bound, self.arguments, self.start, self.dt = ws, bound, arguments, x, arguments["dt"]
        self.space, (self._change, columns, weights, self._longest, linear) = bound.traced.space, bound.traced.arrays
        self.noise, self.linear = Factors(*(self._at(part, x, 0.0, 0.0)[0] for part in (columns, weights))), linear[0]

    def _at(self, array: np.ndarray, x: np.ndarray, *extras: Value, seeds: Any = ()) -> Any:
        values, tangents = self.bound.evaluate(array.ravel().tolist(), x, self.arguments, extras, seeds)
        return np.array(values, object).reshape(array.shape), tangents

    def change(self, x: np.ndarray, elapsed: Value, length: Value) -> np.ndarray:
        return self._at(self._change, x, elapsed, length)[0]

    def slopes(self, x: np.ndarray, elapsed: Value, length: Value) -> tuple[np.ndarray, list[Any]]:
        ws, n, seeds = self.ws, self.space.dims, list(self.space.seeds(x))
        if not isinstance(ws, Looped):
            return self._at(self._change, x, elapsed, length, seeds=seeds)
        # A loop over the directions, a SIMD value of them at a time. Written out, they take seconds to compile.
        along, found = ws.given([[seed.get(j, 0.0) for j in range(n)] for seed in seeds]), ws.empty(len(x), n)
        for left in ws.program.loop(0, n, ws.chunk):
            some = [{0: along.view.at(i, left).load(ws.chunk)} for i in range(len(x))]
            change, tangents = self._at(self._change, x, elapsed, length, seeds=some)
            for i, tangent in enumerate(tangents):
                found.view.at(i, left).store(tangent.get(0, 0.0), ws.chunk)
        return change, [dict(enumerate(row)) for row in ws.values(found)]

    def longest(self, x: np.ndarray, elapsed: Value, length: Value) -> Value:
        return self._at(self._longest, x, elapsed, length)[0][0]

    def patterns(self) -> dict[str, np.ndarray]:
        """The entries of a passage's matrices that can vary, however many substeps it takes."""
        sources, state, n = self.space.sources(), self.bound.traced.state, self.space.dims
        used = [{node.index for node in ancestors(self._change[span])} for span in sources]
        drives = np.array([[any(state[k].index in each for k in span) for each in used] for span in sources])
        drives |= np.array([[len(a) > 1 and a == b for a in sources] for b in sources])
        shared = np.array([[not is_zero(x) for x in column] for column in self.noise.columns])
        together = _closure(drives | drives.T | shared | shared.T)
        return {"excess": _closure(drives), "columns": together & np.tri(n, k=-1, dtype=bool)}


def _closure(links: np.ndarray) -> np.ndarray:
    for _ in range(len(links).bit_length()):
        links = links | links @ links
    return links


class _Stored:
    def __init__(self, block: Block) -> None:
        self.block = block

    @property
    def value(self) -> Block:
        return self.block

    @value.setter
    def value(self, block: Block) -> None:
        self.block[:] = block[:]


class Crossing(Passage):
    """The passage over one row from x, written into the program. In SIMD lanes, each series takes its own substeps."""

    def __init__(
        self, ws: Workspace, bound: Evaluator, x: np.ndarray, arguments: dict[str, Any], mean_only: bool = False
    ):
        # A workspace of its own, because a flow's weights are finite even while the belief's are not.
        ws = Looped(ws.program, ws.chunk) if isinstance(ws, Looped) else Workspace()
        flow, self.program = _BoundFlow(ws, bound, x, arguments), bound.program
        self.patterns = flow.patterns()
        super().__init__(flow, ws, mean_only)
        self.cross()

    def hold(self, role: str, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return Held(self.program, value, self.patterns.get(role, np.ones(value.shape, bool)))
        return _Stored(value) if isinstance(value, Block) else self.program.variable(value)

    def repeat(self, most: int, wanted: Callable[[], Value] = lambda: True) -> Iterator[Value]:
        return self.program.repeat(most, wanted)

    def jacobian(self) -> np.ndarray:
        """By columns."""
        varying = self.patterns["excess"]
        return np.where(varying, self.ws.values(self.excess.value), 0.0) + np.eye(len(varying))


def draw_across(bound: Evaluator, x: np.ndarray, arguments: dict[str, Any], normals: list[Value]) -> np.ndarray:
    """One sample of where a flow takes x over a row."""
    space, p = bound.traced.space, bound.program
    ws = Looped(p, jit.lane_count()) if space.dims > _UNROLLED and p.lanes == 1 else Workspace()
    end = Crossing(ws, bound, x, arguments)
    shocks = [call("sqrt", w) * z for w, z in zip(ws.values(end.weights.value), normals, strict=True)]
    return space.plus(end.x.value, apply(ws, end.columns.value, shocks))
