"""`Grid`, as a value."""

import math

import numpy as np
from numpy.typing import ArrayLike

from ...engine.limits import require_memory
from ...engine.method import Gate, Method
from ...errors import ModelError
from ...model.flow import Flowing
from ...model.space import numbers
from ...timeline.timeline import Timeline
from ...tracing.function import TracedModel
from .compiled import MOST_CELLS
from .driver import GridRun, InterpretedGrid
from .filter import GridFilter
from .flow import FlowGridFilter
from .lattice import MARGIN
from .stepper import GridStepper

_BYTES = 400  # for each cell, while a step runs


class Grid(Method):
    """The histogram filter and smoother, on increasing cell centres: one array for each of the state's 1 to 3 numbers.

    Each belief has `density` and `mode`. An angle's axis wraps round. Probability that leaves the grid is an error.

    >>> model = km.Model(km.Gaussian(1.0, std=2), None, lambda x: km.Gaussian(abs(x), std=0.1))
    >>> float(km.filter(model, [3.0], method=km.Grid(np.linspace(-10, 10, 201)))[0].mode)
    3.0
    """

    def __init__(self, *axes: ArrayLike) -> None:
        if not 1 <= len(axes) <= 3:
            raise ModelError(f"a Grid takes 1 to 3 axes, not {len(axes)}: for a larger state use km.Particles(...)")
        self.axes = tuple(numbers(axis, f"the Grid's axis {i}") for i, axis in enumerate(axes))
        for i, axis in enumerate(self.axes):
            if axis.ndim != 1 or len(axis) < 2:
                raise ModelError(
                    f"the Grid's axis {i} has shape {axis.shape}: give each axis as its own 1-D array of 2 or more "
                    "cell centres, as in km.Grid(np.linspace(0, 10, 101), np.linspace(0, 5, 51))"
                )
            if not (np.isfinite(axis).all() and (np.diff(axis) > 0).all()):
                raise ModelError(f"the Grid's axis {i} must be finite and increasing: sort it, and drop any repeats")
            axis.flags.writeable = False
        cells = " × ".join(f"{len(axis):,}" for axis in self.axes)
        require_memory(_BYTES * math.prod(len(axis) + 2.0 * MARGIN for axis in self.axes), f"a Grid of {cells} cells")

    def _filter(self, traced: TracedModel, gate: Gate) -> GridFilter:
        return (FlowGridFilter if isinstance(traced.model.motion, Flowing) else GridFilter)(traced, gate, self.axes)

    def stepper(self, traced: TracedModel, gate: Gate) -> GridFilter | GridStepper:
        grid = self._filter(traced, gate)
        return GridStepper(grid) if grid.lattice.size <= MOST_CELLS else grid

    def run(self, traced: TracedModel, timeline: Timeline, gate: Gate) -> GridRun:
        return GridRun(InterpretedGrid(self._filter(traced, gate), timeline), timeline)

    def __repr__(self) -> str:
        return f"Grid({', '.join(f'<{len(x)} cells from {x[0]:g} to {x[-1]:g}>' for x in self.axes)})"
