"""A motion given as a differential equation with white noise."""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from ..compiler.derive import affine, evaluate
from ..compiler.graph import Graph, Value, ancestors, call, divide, either, maximum, minimum, select, total
from ..compiler.rebind import Rebinder
from ..compiler.trace import explore, merge_arrays, symbols, tracing_graph
from ..errors import ModelError
from .flow import Flow, Flowing
from .kinematic import RandomWalk
from .linearize import differences
from .model import Signature, signature
from .space import flatten, numbers

# Dormand and Prince's Runge-Kutta pair. The last stage is at the fifth-order result, and serves only its error.
STAGES = (
    (),
    (1 / 5,),
    (3 / 40, 9 / 40),
    (44 / 45, -56 / 15, 32 / 9),
    (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
    (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
    (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
)
ERROR = (71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)
_TOLERANCE = 1e-7  # of the way travelled, at fourth order and in one piece; what is kept errs thousands of times less


class Continuous(Flowing):
    """The motion d(state)/dt = f(state, ...) + white noise. After the state, `f` asks by name for `t` or any input.

    `f` returns a rate for each component; that of a `Rotation` is its three body rates. `diffusion` is variance per
    unit time, as for `RandomWalk`. A linear equation is solved exactly, and any other in as many substeps as the row
    needs. `steps` is their number where it must be fixed: under a sampler, or inside another model function.

    >>> km.Continuous(lambda x: -x, diffusion=2)(1.0, dt=50).var.round(9).item()
    1.0
    """

    def __init__(self, f: Callable[..., Any], *, diffusion: Any, steps: int | None = None) -> None:
        if not callable(f):
            raise ModelError(f"f must be a function of the state that returns its rate of change, not {f!r:.60}")
        asks = signature(f, "f")
        if "dt" in asks.names:
            raise ModelError("f returns the state's rate of change, so it cannot ask for dt")
        if steps is not None and (not isinstance(steps, int | np.integer) or not 1 <= steps <= 256):
            raise ModelError(f"steps must be a whole number from 1 to 256, not {steps!r}")
        self.f, self.noise, self.steps = f, RandomWalk(diffusion=diffusion), steps
        self.signature, self.__name__ = Signature(("dt", *asks.required), asks.optional), repr(self)

    def rebound(self, rebind: Rebinder) -> Continuous:
        twin = copy.copy(self)
        twin.f = rebind(self.f)
        return twin

    def flow(self, state: Any, /, dt: float, **inputs: Any) -> Flow:
        return _Equation(self, state, dt, inputs)

    def __repr__(self) -> str:
        return f"Continuous({getattr(self.f, '__name__', 'f')}{f', steps={self.steps}' * bool(self.steps)})"


class _Equation(Flow):
    """f on flat vectors. It is traced once, so that its `if`s do not multiply over the stages."""

    def __init__(self, motion: Continuous, state: Any, dt: Value, inputs: dict[str, Any]) -> None:
        (self.space, self.start), self.noise = flatten(state), motion.noise(state, 1.0).spread.triangle()
        self.f, self.dt, self.inputs, self.t, self.outer = motion.f, dt, inputs, inputs.get("t", 0.0), tracing_graph()
        self.graph = graph = self.outer or Graph(abstract=True)
        self.state, self.time = np.asarray(symbols(graph, (self.space.size,))), graph.symbol()
        self.outputs = self._trace(self.f) if self.outer else self._trace_if_faithful()
        flat = bool(self.outputs) and self.space.size == self.space.dims
        self.linear = flat and all(affine(self.outputs, list(self.state), [self.time]))
        forks = [node for node in ancestors(self.outputs) if node.op in ("select", "copysign")]
        tests = [node.args[0] if node.op == "select" else node.args[1] < 0 for node in forks]
        self.switches = [x for x, free in zip(tests, affine(tests, [], list(self.state)), strict=True) if not free]

    def _call(self, f: Callable[..., Any], x: np.ndarray, t: Value) -> np.ndarray:
        space = self.space
        found = f(space.present(x), **(self.inputs | {"t": t} if "t" in self.inputs else self.inputs))
        parts = found if isinstance(found, tuple | list) else [found]
        rates = np.concatenate([numbers(part, "what f returns").ravel() for part in parts])
        if len(rates) != space.dims:
            raise ModelError(f"f returns {len(rates)} rates, but the state needs {space.dims} (three for a Rotation)")
        if space.form and getattr(found, "_fields", space.form._fields) != space.form._fields:
            raise ModelError(f"f returns the fields {found._fields}, but the state has {space.form._fields}")
        return np.array([total(slope * rates[i] for i, slope in seed.items()) for seed in space.seeds(x)])

    def _trace(self, f: Callable[..., Any]) -> list[Value]:
        return explore(self.graph, lambda: self._call(f, self.state, self.time), merge_arrays).tolist()

    def _trace_if_faithful(self) -> list[Value]:
        """Outside a compiled model, f may also run as it is: then there are no outputs."""
        wanted = self._call(self.f, self.start, self.t)
        try:
            outputs = self._trace(Rebinder()(self.f))
            return outputs if np.allclose(self._evaluate(outputs, self.start, self.t)[0], wanted, 1e-7, 0) else []
        except Exception:
            return []

    def _evaluate(self, outputs: list[Value], x: np.ndarray, t: Value, seeds: Any = ()) -> tuple[list[Any], list[Any]]:
        places = [node.index for node in self.state]
        leaves = dict(zip(places, x, strict=True)) | {self.time.index: t}
        constants = None if self.outer else self.graph.constants
        return evaluate(outputs, leaves, constants, dict(zip(places, seeds, strict=False)))

    def _rates(self, z: np.ndarray, t: Value) -> np.ndarray:
        """Of the coordinates, in row 0, and of the small departures from them in any further rows."""
        x, departures = z[0], z[1:]
        if not self.outputs:
            rate, flat = lambda y: self._call(self.f, y, t), flatten(x)[0]
            slopes = [departures @ differences(rate, flat, flat, x, np.zeros(len(x)))] if len(departures) else []
            return np.vstack([rate(x), *slopes])
        values, tangents = self._evaluate(self.outputs, x, t, [dict(enumerate(each)) for each in departures.T])
        return np.array([values, *([each.get(j, 0.0) for each in tangents] for j in range(len(departures)))], z.dtype)

    def _stages(self, rows: Any, elapsed: Value, h: Value, count: int) -> tuple[list[Any], list[np.ndarray]]:
        """Each stage's place and time, and its rates."""
        z, places = np.array(rows, object if self.outer else float), []
        rates: list[np.ndarray] = []
        for shares in STAGES[:count]:
            places.append((z + _mix(shares, rates) * h, self.t + (elapsed + sum(shares) * h)))
            rates.append(self._rates(*places[-1]))
        return places, rates

    def change(self, x: np.ndarray, elapsed: Value, length: Value) -> np.ndarray:
        return _mix(STAGES[6], self._stages([x], elapsed, length, 6)[1])[0] * length

    def slopes(self, x: np.ndarray, elapsed: Value, length: Value) -> tuple[np.ndarray, list[Any]]:
        seeds = list(self.space.seeds(x))
        rows = [x, *([seed.get(j, 0.0) for seed in seeds] for j in range(self.space.dims))]
        change = _mix(STAGES[6], self._stages(rows, elapsed, length, 6)[1]) * length
        return change[0], [dict(enumerate(each)) for each in change[1:].T]

    def longest(self, x: np.ndarray, elapsed: Value, length: Value) -> Value:
        """By the error of the mean, and of one departure from it, since a mean at rest says nothing of the slopes."""
        departure = 1.5 + np.sin(np.arange(1.0, len(x) + 1) ** 2)
        places, rates = self._stages([x, departure], elapsed, length, 7)
        way = (abs(rates[0]) + abs(rates[3]) + abs(rates[6])) * (length * (_TOLERANCE / 3))
        allowed = way + np.array([1e-13 * abs(x) + 1e-290, 1e-10 * departure])
        excess = (abs(_mix(ERROR, rates)) * length / allowed)[int(self.linear) :]
        worst = call("sqrt", call("sqrt", call("sqrt", total((excess * excess).flat))))
        longest = length * minimum(maximum(0.02, divide(1.0, worst)), 5.0)  # NaN counts as far too long
        least = 0.0 if self.linear else 1e-14 * elapsed + 1e-20 * self.dt
        if self.switches:  # a state may chatter about a jump in its rate, which no length resolves
            first, *rest = (self._evaluate(self.switches, z[0], t)[0] for z, t in places)
            jumps = reduce(either, (a != b for later in rest for a, b in zip(first, later, strict=True)))
            bend = self._rates(np.array([x, rates[0][1]]), self.t + elapsed)[1]
            span = minimum(self.dt, divide(1.0, call("sqrt", total(abs(bend)))))
            least = select(jumps, maximum(least, span * 1e-3), least)
        return maximum(longest, least)


def _mix(shares: tuple[float, ...], rates: list[np.ndarray]) -> Any:
    return total(share * rate for share, rate in zip(shares, rates, strict=True))
