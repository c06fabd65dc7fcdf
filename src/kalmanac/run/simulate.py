"""Draw states and readings from a model."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from ..compiler import jit
from ..compiler.graph import INT, call, maximum, minimum, negate, reinterpret, total
from ..compiler.program import Program
from ..compiler.random import Generator
from ..engine.failure import breakdown
from ..errors import ModelError
from ..model.model import CLOCK, Model, title
from ..model.switching import CHANCES, Blend, Switching
from ..timeline.build import build_timeline
from ..timeline.timeline import Feed
from ..tracing.constants import Constants
from ..tracing.evaluator import Evaluator
from ..tracing.expression import Expression
from ..tracing.flowing import draw_across
from ..tracing.readers import Draws, Moves
from ..tracing.tracer import Tracer

_STRETCH = 1 << 16  # rows in one call


def simulate(model: Model, t: Any, *, inputs: Any = None, rng: Any = None) -> tuple[np.ndarray, Any]:
    """True states and noisy readings at the times `t`, in the shapes that `filter` returns and takes.

    `t` is (T,), or (S, T) for many series, or a number of rows. With named sensors the readings are a dict.

    >>> model = km.Model(km.Gaussian(0, var=1), km.RandomWalk(diffusion=1), lambda x: km.Gaussian(x, var=1))
    >>> states, readings = km.simulate(model, range(100), rng=0)
    """
    timeline = build_timeline(model, None, np.arange(t) if isinstance(t, int | np.integer) else t, inputs, None)
    if model.constraints:
        raise ModelError("simulate cannot draw within constraints: simulate a model whose motion keeps to them")
    rng, space, series, rows = np.random.default_rng(rng), model.prior.space, timeline.series, timeline.rows
    if isinstance(model.motion, Switching):
        timeline.inputs[CHANCES] = model.motion.draw_modes(np.broadcast_to(timeline.t, (series, rows)), rng)
        model = Model(model.prior, Blend(model.motion), model.sensor)
    tracer, feed = Tracer(space, model.prior.typical()), Feed(np.empty(0))
    moving = timeline.examples(model.motion_signature)
    motion = model.motion and tracer.trace(model.motion, "motion", moving, Moves(space))
    sensors = [
        tracer.trace(model.sensors[name], title(name), timeline.examples(asked, feed), Draws())
        for name, asked in model.sensor_signatures.items()
    ]
    functions, constants = [*[motion] * bool(motion), *sensors], tracer.constants()
    kernel = _kernel(_Simulation(tracer, motion, sensors))
    outputs = [np.empty((series, rows, each.size)) for each in (space, *(sensor.space for sensor in sensors))]
    outputs[0][:, 0] = model.prior.sample(series, rng=rng).reshape(series, -1)
    arrays = [timeline.inputs[name] for each in functions for name in each.arguments if name not in CLOCK]
    for s in range(0, series, block := max(1, _STRETCH // rows)):
        for low in range(0, rows, _STRETCH):
            part = lambda x, s=s: x[s : s + block] if len(x) > 1 else x
            shape = len(part(outputs[0])), min(_STRETCH, rows - low), sum(map(_draws, functions))
            code = kernel(*map(part, (*outputs, timeline.t, *arrays)), constants, low, rng.standard_normal(shape))
            if jit.checked(code) is not None:
                (which, row), failed = divmod(code // len(functions), rows), functions[code % len(functions)]
                arguments = timeline.arguments(failed.arguments, s + which, row - (failed is motion))
                raise breakdown(failed.name, f"at {timeline.place(row, s + which)}", arguments, tracer.pending_error())
    spaces = (space, *(sensor.space for sensor in sensors))
    shaped = [x[..., 0] if each.scalar else x for x, each in zip(outputs, spaces, strict=True)]
    states, *readings = (x if timeline.many else x[0] for x in shaped)
    return states, readings[0] if None in model.sensors else dict(zip(model.sensors, readings, strict=True))


class _Simulation:
    """Expression functions that compare equal when they compile to the same code."""

    def __init__(self, tracer: Tracer, motion: Expression | None, sensors: list[Expression]) -> None:
        self.tracer, self.motion, self.sensors = tracer, motion, sensors
        self.key = tracer.space.key, tracer.key, motion is None

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Simulation) and self.key == other.key


def _draws(function: Expression) -> int:
    return function.space.dims if function.flows else len(function.extras)


def _draw(bound: Evaluator, x: np.ndarray, arguments: dict[str, Any], normals: list[Any]) -> np.ndarray:
    """One sample of the function at x."""
    traced = bound.traced
    if traced.flows:
        return draw_across(bound, x, arguments, Generator(bound.program, reinterpret(normals[0]), 0))
    kinds = zip(normals, traced.extras, strict=True)
    extras = [z if kind == "normal" else 0.5 * call("erfc", z * math.sqrt(0.5)) for z, (kind, _) in kinds]
    return bound(x, arguments, extras)[0]


@lru_cache(50)
def _kernel(simulation: _Simulation) -> jit.Kernel:
    tracer, motion, p, table = simulation.tracer, simulation.motion, Program(), ("series", "rows")
    functions = [*([motion] if motion else []), *simulation.sensors]
    spaces = tracer.space, *(sensor.space for sensor in simulation.sensors)
    states, *readings = (p.array(f"out{i}", (*table, space.size), writable=True) for i, space in enumerate(spaces))
    t, views = p.array("t", table), []
    for i, each in enumerate(functions):
        shapes = [(name, x.shape) for name, x in each.arguments.items() if name not in CLOCK]
        views.append({name: p.array(f"input{i}_{j}", (*table, *shape)) for j, (name, shape) in enumerate(shapes)})
    constants, low = Constants(tracer, p.array("constants", (len(tracer.constants()),))), maximum(p.number(INT), 0)
    normals = p.array("normals", ("series", "steps", sum(map(_draws, functions))))
    for s in p.loop(p.size("series")):
        for k in p.loop(low, minimum(low + p.size("steps"), p.size("rows"))):
            draws, before = iter(normals[s, k - low].read()), maximum(k - 1, 0)
            states[s, k] = states[s, before].read()
            for i, (each, out) in enumerate(zip(functions, [states] * bool(motion) + readings, strict=True)):
                row = before if each is motion else k
                arguments = {name: view.at(s, row).read() for name, view in views[i].items()}
                clock = {"t": t[s, row], "dt": t[s, k] - t[s, before]}
                own = [next(draws) for _ in range(_draws(each))]
                with p.when(each is not motion or clock["dt"] > 0):
                    drawn = _draw(Evaluator(p, constants, each), states[s, k].read(), arguments | clock, own)
                    given = total(x for part in (drawn, *arguments.values()) for x in np.ravel(part))
                    p.stop(negate(abs(given) < math.inf), (s * p.size("rows") + k) * len(functions) + i)
                    out[s, k] = each.space.canonical(drawn)
    return jit.compile_program(p)
