"""What the forward and backward passes share: their loops, their records, and how they say where they stopped."""

import math
from typing import Any

from ...compiler.entry import REFUSED
from ...compiler.graph import Value, maximum, minimum
from ...compiler.program import Lanes, Program, View
from .carry import Frame
from .programs import FIRST_SENSOR, Plan
from .record import Record


def each_series(p: Program) -> Any:
    """Each block of series and its lanes. Spare lanes repeat the last series."""
    last = p.size("series") - 1
    for first in p.loop(0, p.size("series"), p.lanes):
        yield first >> int(math.log2(p.lanes)), Lanes([first, *(minimum(first + i, last) for i in range(1, p.lanes))])


def rows_between(p: Program, low: Value, high: Value, axis: str = "rows") -> tuple[Value, Value]:
    return maximum(low, 0), minimum(high, p.size(axis))


def stop_code(plan: Plan, p: Program, series: Value, row: Value, stage: int) -> Value:
    """Where a pass stopped and what was running, as the one number that `driver.Batch` takes apart."""
    return (series * p.size("rows") + row) * (FIRST_SENSOR + len(plan.recipe.names)) + stage


def declare_records(plan: Plan, frame: Frame, low: Value, high: Value, writable: bool, shared: bool = False) -> View:
    """What the forward pass leaves for the backward pass, for rows `low` to `high`."""
    p = frame.program
    records = p.array("records", ("blocks", "kept", Record.size(frame, plan.layout), p.lanes), writable=writable)
    p.stop(p.size("blocks") * p.lanes < (1 if shared else p.size("series")), REFUSED)
    p.stop((low < 0) | (p.size("kept") < high - low), REFUSED)
    return records
