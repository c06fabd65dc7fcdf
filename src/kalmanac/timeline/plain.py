"""The commonest call, one clean series of floats, laid on a timeline in one pass over it."""

import math

import numpy as np

from ..compiler import jit, memory
from ..compiler.cache import kernel
from ..compiler.graph import any_lane, negate
from ..compiler.program import Program
from ..tracing.function import TracedModel
from .clock import Clock
from .timeline import Feed, Timeline


def plain_timeline(traced: TracedModel, y: np.ndarray, t: object) -> Timeline | None:
    """None for anything else, which `build_timeline` then takes, or finds the fault in."""
    model = traced.model
    sensor = model.sensor_signatures.get(None)
    if sensor is None or sensor.required or sensor.optional or model.motion_signature.required not in ((), ("dt",)):
        return None
    if y.dtype != np.float64 or y.ndim not in (1, 2) or not y.size:
        return None
    rows = len(y)
    if (width := y.size // rows) > 1 and traced.sensor(None, {}).space.size != width:
        return None
    if t is None:
        t = np.arange(rows, dtype=float)
    elif model.stepwise or type(t) is not np.ndarray or t.shape != (rows,):
        return None
    readings, times = memory.empty(y.size), memory.empty(rows)
    if _copy_if_clean()(y.ravel(), readings, t.ravel(), times) is not None:
        return None
    clock = Clock()
    clock.started = True
    feeds: dict[str | None, Feed] = {None: Feed(readings.reshape(1, rows, width))}
    return Timeline(times[None], times[:1], {}, feeds, clock=clock, step=1.0 if model.stepwise else None)


@kernel
def _copy_if_clean() -> Program:
    """It stops at an infinite reading, and at times that are not finite and in order."""
    p, width = Program(), jit.lane_count()
    y, readings = p.vector("y", "numbers"), p.vector("readings", "numbers", writable=True)
    t, times = p.vector("t", "rows"), p.vector("times", "rows", writable=True)
    for i, lanes in p.runs(p.size("numbers"), width):
        readings.at(i).store(values := y.at(i).load(lanes), lanes)
        p.stop(any_lane(abs(values) == math.inf), 1)
    last = p.size("rows") - 1
    for i, lanes in p.runs(last, width):
        times.at(i).store(values := t.at(i).load(lanes), lanes)
        p.stop(any_lane(negate(values <= t.at(i + 1).load(lanes))), 1)
    times[last] = t[last]
    p.stop(negate(abs(t[last] - t[0]) < math.inf), 1)
    return p
