"""Division by a large triangle, which turns slopes on z into slopes on x = U z."""

import math
from functools import reduce

from ..compiler.graph import Value, across_lanes, either, negate, select
from .blocks import Block
from .factors import Factors
from .looped import Looped, RowList
from .workspace import Matrix


def divide_by_triangle(ws: Looped, slopes: Block, factors: Factors) -> None:
    """Multiply a matrix, given by columns, by the inverse of U, in place."""
    if not ws.unknown:
        _substitute(ws, slopes, factors, skips_unknown=False)
        return
    is_tangled = _is_tangled(ws, factors)
    with ws.only_if(is_tangled):
        _substitute(ws, slopes, factors, skips_unknown=False)
    with ws.only_if(negate(is_tangled)), ws.rounding():
        _substitute(ws, slopes, factors, skips_unknown=True)


def _is_tangled(ws: Looped, factors: Factors) -> Value:
    """Whether some unknown direction mixes states. Only then can a rounded zero make a variance infinite."""
    (columns, weights), count = factors, ws.cell(0.0)
    for j in ws.span(len(weights)):
        with ws.only_if(weights[j] == math.inf):
            entries = ws.program.variable(0.0, ws.chunk)
            for i in ws.program.loop(0, j + 1, ws.chunk):
                entries.value += select(columns.view.at(j, i).load(ws.chunk) != 0, 1.0, 0.0)
            count.value += across_lanes(entries.value, ws.chunk) - 1  # but for the diagonal
    return count.value > 0


def _substitute(ws: Looped, slopes: Block, factors: Factors, skips_unknown: bool) -> None:
    """A tile of columns at a time takes away its share of each earlier one that is not zero."""
    p, (columns, weights) = ws.program, factors
    for left in p.loop(0, slopes.shape[1], ws.chunk):
        panel: Matrix = ws.window(slopes, left, ws.chunk)
        solved = RowList(p, len(weights) + ws.height)
        for top in p.loop(0, len(weights), ws.height):
            tile = [top + i for i in range(ws.height)]
            rests = [ws.registers(ws.chunk) for _ in tile]
            for j, rest in zip(tile, rests, strict=True):
                rest[:] = panel[j, :]
            with ws.only_if(not skips_unknown or reduce(either, [weights[j] != math.inf for j in tile])):
                for k in solved.below(top):
                    row = panel[k, :]
                    for j, rest in zip(tile, rests, strict=True):
                        rest[:] = ws.add(rest[:], -columns[j, k] * row)
            for place, k in enumerate(tile):
                panel[k, :] = row = rests[place][:]
                solved.add(k, row)
                for j, rest in zip(tile[place + 1 :], rests[place + 1 :], strict=True):
                    rest[:] = ws.add(rest[:], -columns[j, k] * row)
