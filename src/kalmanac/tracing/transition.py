"""The exact transition of a linear flow in a program, one independent block of states at a time."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ..compiler import jit
from ..compiler.graph import Value, any_lane, either, is_zero, lane, pack
from ..compiler.program import Program
from ..linalg.combine import factor
from ..linalg.factors import Factors, apply
from ..linalg.workspace import Workspace
from ..model.exponential import Exponential
from ..model.runge_kutta import Flow
from .recorded import RecordedLoops

_SMALL = 4  # states of a block that is written out, beside others of its size in SIMD lanes


class LinearTransition:
    """Arrays of values: the `mean`, the Jacobian's `excess` over the identity, and a triangle of `noise`.

    `together` says which states share a block. The noise is `doubtful` if it is too near singular to be factored from
    its covariance without a loss of digits.
    """

    def __init__(self, program: Program, flow: Flow, together: np.ndarray, mean_only: bool) -> None:
        n = flow.space.dims
        self.program, self.flow = program, flow
        self.push, self.slopes = flow.linearized(np.full(n, 0.0, object), 0.0)
        self.diffusion = None if mean_only else flow.diffusion()
        self.mean, self.excess = flow.start.astype(object), np.full((n, n), 0.0, object)
        self.noise = Factors(np.eye(n).astype(object), np.full(n, 0.0, object))
        self.doubtful: Value = False
        for blocks in self._side_by_side(together):
            self._solve(blocks)

    def _side_by_side(self, together: np.ndarray) -> Iterator[np.ndarray]:
        """The states of some blocks of one size, a row for each. The last is repeated to fill a SIMD value."""
        blocks = sorted({tuple(np.flatnonzero(row | (np.arange(len(row)) == i))) for i, row in enumerate(together)})
        for size in sorted(set(map(len, blocks))):
            alike = [block for block in blocks if len(block) == size]
            width = jit.most_lanes() if self.program.lanes == 1 and size <= _SMALL else 1
            for first in range(0, len(alike), width):
                some = alike[first : first + width]
                yield np.array(some + some[-1:] * (2 ** (len(some) - 1).bit_length() - len(some)))

    def _solve(self, blocks: np.ndarray) -> None:
        (count, size), graph = blocks.shape, self.program.graph
        loops = RecordedLoops(self.program, width=count if count > 1 else 0)
        ws = Workspace() if size <= _SMALL else loops.dense_workspace(size)
        assert ws is not None
        squares = blocks[:, :, None], blocks[:, None, :]

        def packed(values: np.ndarray) -> np.ndarray:
            side_by_side = lambda *each: 0.0 if all(map(is_zero, each)) else pack([*map(graph.operand, each)])
            return np.frompyfunc(side_by_side, count, 1)(*values)

        def unpacked(values: np.ndarray) -> np.ndarray:
            return np.array([np.frompyfunc(lane, 2, 1)(values, k) for k in range(count)]) if count > 1 else values[None]

        push, diffusion = packed(self.push[blocks]), None if self.diffusion is None else packed(self.diffusion[squares])
        is_noisy = diffusion is not None and not all(map(is_zero, diffusion.flat))
        exponential = Exponential(ws, loops, packed(self.slopes[squares]), diffusion if is_noisy else None)
        step = exponential.over(self.flow.dt, held=not all(map(is_zero, push)), unrolled=not ws.looped)
        self.excess[squares] = excess = unpacked(ws.values(step.excess))
        if count > 1:  # the state's own lanes would cost more to gather than they save
            self.mean[blocks] += [apply(ws, each, x) for each, x in zip(excess, self.flow.start[blocks], strict=True)]
        else:
            self.mean[blocks] += apply(ws, step.excess, self.flow.start[blocks[0]])
        if step.held is not None:
            self.mean[blocks] += unpacked(apply(ws, step.held, push))
        if is_noisy:
            triangle = Factors(ws.empty(size, size), ws.empty(size))
            doubtful = factor(ws, step.noise, triangle)
            self.doubtful = either(self.doubtful, any_lane(doubtful) if count > 1 else doubtful)
            self.noise.columns[squares] = unpacked(ws.values(triangle.columns))
            self.noise.weights[blocks] = unpacked(ws.values(triangle.weights))
