"""The smoother of a model whose first few states move, and whose many others are static.

The static states are the same on every row, so the way back needs only the m moving ones, given those. It works in

    w = (the moving states' z, the static states' x)

where a record is two m by n matrices of slopes on w: those of the row's moving states, and of the last row's z. A step
back is then one more motion that leaves the static states alone.
"""

import math

import numpy as np

from ...compiler.graph import call, negate
from ...compiler.program import View
from ...engine.step import Row
from ...linalg.blocks import Block
from ...linalg.conditional import Conditional
from ...linalg.factors import Factors, apply, product
from ...linalg.looped import Looped
from ...tracing.restriction import leading
from . import equations
from .carry import KalmanState
from .record import StaticRecord
from .step import KalmanStep


class StaticSmootherStep(KalmanStep):
    """Its state is the smoothed w. When sampling, the static states are drawn at the last row, and then known."""

    def backward(self, state: KalmanState, row: Row) -> None:
        ws, space, m = self.ws, self.space, self.tier.moving
        assert isinstance(ws, Looped) and row.record is not None
        moving = leading(space, m)
        filtered, offset, noise, slopes = StaticRecord(self.tier, row.record).get(space.size)
        smoothed = state.belief
        z, x = smoothed.mean[:m], np.concatenate([filtered[: moving.size], smoothed.mean[moving.size :]])
        if self.task == "sample":
            step = self._draw(smoothed.factors, row.out["normals"])
            z, x = z + step[:m], space.canonical(space.plus(x, np.concatenate([np.zeros(m), step[m:]])))
        shift = apply(ws, slopes, np.concatenate([z, space.minus(x, filtered)[m:]]))
        static = x[moving.size :]
        mean = np.concatenate([moving.canonical(moving.plus(filtered[: moving.size], shift[:m])), static])
        if self.task == "sample":
            row.out["mean"].write(mean)
            smoothed.weights[:] = 0.0
            equations.set_leading(ws, smoothed.factors, noise, ws.zeros(space.dims, m))
        else:
            own, earlier = _halves(ws, _on_z(ws, slopes, smoothed.factors))
            ws.place(own, smoothed.columns[:, :m])
            self.show_smoothed(row, smoothed._replace(mean=mean))
            weights = ws.given([smoothed.weights[j] for j in range(m)])
            spread = Conditional(offset, ws.copy(earlier[:m]), noise).marginalise(ws, weights)
            equations.set_leading(ws, smoothed.factors, spread, earlier)
        state.belief = smoothed._replace(mean=np.concatenate([offset + shift[m:], np.zeros(moving.size - m), static]))

    def _draw(self, spread: Factors, normals: View) -> np.ndarray:
        z = self.ws.empty(len(spread.weights))
        for j in self.ws.span(len(z)):
            z[j] = call("sqrt", spread.weights[j]) * normals[j]
        return apply(self.ws, spread.columns, z)


def _on_z(ws: Looped, slopes: Block, spread: Factors) -> Block:
    """Slopes on w as slopes on its own z. Rounded zeros matter only while part of w is unknown."""
    if not ws.unknown:
        return product(ws, slopes, spread.columns, sparse=True)
    result, is_known = ws.empty(*slopes.shape), ws.cell(True)
    for j in ws.span(len(slopes)):
        is_known.value &= spread.weights[j] != math.inf
    with ws.only_if(is_known.value), ws.rounding():
        result[:] = product(ws, slopes, spread.columns, sparse=True)
    with ws.only_if(negate(is_known.value)):
        result[:] = product(ws, slopes, spread.columns, sparse=True)
    return result


def _halves(ws: Looped, matrix: Block) -> tuple[Block, Block]:
    n, m = len(matrix), matrix.shape[1] // 2
    halves = ws.empty(n, m), ws.empty(n, m)
    ws.place(matrix[:, :m], halves[0])
    ws.place(matrix[:, m:], halves[1])
    return halves
