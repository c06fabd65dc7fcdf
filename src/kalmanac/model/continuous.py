"""A motion given as a differential equation with white noise."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..compiler.derive import Tangent, affine, evaluate
from ..compiler.graph import Graph, Untraceable, Value, ancestors, multiply, total
from ..compiler.rebind import Rebinder
from ..compiler.trace import explore, merge_arrays, symbols, tracing_graph
from ..errors import ModelError
from ..linalg.factors import Factors
from .flow import Flowing
from .kinematic import RandomWalk
from .linearize import differences
from .model import Signature, signature
from .runge_kutta import Flow, as_rows, as_seeds
from .space import Space, flatten, numbers
from .spread import SpreadLike


class Continuous(Flowing):
    """The motion d(state)/dt = f(state, ...) + white noise. After the state, `f` asks by name for `t` or any input.

    `f` returns a rate for each component; that of a `Rotation` is its three body rates. `diffusion` is variance per
    unit time, as for `RandomWalk`. A linear equation is solved exactly, and any other in as many substeps as the row
    needs. `steps` is their number inside another model function, and the least that a sample path takes.

    >>> km.Continuous(lambda x: -x, diffusion=2)(1.0, dt=50).var.round(9).item()
    1.0
    """

    def __init__(self, f: Callable[..., object], *, diffusion: SpreadLike, steps: int | None = None) -> None:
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

    def flow(self, state: object, /, dt: float, **inputs: object) -> Flow:
        return _Equation(self, state, dt, inputs)

    def diffusion_on(self, state: object) -> Factors:
        """The noise of a unit of time, as a `Flow` has it."""
        spread = self.noise(state, 1.0).spread
        return Factors(None, spread.weights) if spread.independent else spread.triangle()

    def __repr__(self) -> str:
        return f"Continuous({getattr(self.f, '__name__', 'f')}{f', steps={self.steps}' * bool(self.steps)})"


def flat_rates(space: Space, found: Any) -> np.ndarray:
    """What f returned, as a rate for each error component."""
    parts = found if isinstance(found, tuple | list) else [found]
    rates = np.concatenate([numbers(part, "what f returns").ravel() for part in parts])
    if len(rates) != space.dims:
        raise ModelError(f"f returns {len(rates)} rates, but the state needs {space.dims} (three for a Rotation)")
    if space.form and getattr(found, "_fields", space.form._fields) != space.form._fields:
        raise ModelError(f"f returns the fields {found._fields}, but the state has {space.form._fields}")
    return rates


def coordinate_rates(space: Space, x: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """Rates of the errors at x, as rates of its coordinates."""
    if space.size == space.dims:
        return rates
    found: list[Value] = []
    for _, manifold, coordinates, errors in space.fields:
        if manifold.flat:
            found += list(rates[errors])
        else:
            found += [total(map(multiply, row, rates[errors])) for row in manifold.push(x[coordinates])]
    return np.array(found, float if x.ndim > 1 else None)


class _Equation(Flow):
    """f on flat vectors. It is traced once, so that its `if`s do not multiply over the stages."""

    def __init__(self, motion: Continuous, state: object, dt: Value, inputs: dict[str, Value]) -> None:
        self.space, self.start = flatten(state)
        self.noise = motion.diffusion_on(state)
        self.longest_share = 1 / (motion.steps or 1)
        self.f, self.dt, self.inputs = motion.f, dt, inputs
        self.t = inputs.get("t", 0.0)
        self.outer = tracing_graph()
        self.dtype = object if self.outer else float
        self.graph = graph = self.outer or Graph(abstract=True)
        self.state, self.time = np.asarray(symbols(graph, (self.space.size,))), graph.symbol()
        self.outputs = self._trace(self.f) if self.outer else self._trace_if_faithful()
        flat = bool(self.outputs) and self.space.size == self.space.dims
        self.linear = flat and all(affine(self.outputs, list(self.state), [self.time]))
        nodes = ancestors(self.outputs)
        forks = [node for node in nodes if node.op in ("select", "copysign")]
        tests = [node.args[0] if node.op == "select" else node.args[1] < 0 for node in forks]
        self.tests = [x for x, free in zip(tests, affine(tests, [], list(self.state)), strict=True) if not free]
        self.takes_batches = bool(self.outputs) and not any(node.op == "convert" for node in nodes)

    def _call(self, f: Callable[..., object], x: np.ndarray, t: Value) -> np.ndarray:
        found = f(self.space.present(x), **(self.inputs | {"t": t} if "t" in self.inputs else self.inputs))
        return coordinate_rates(self.space, x, flat_rates(self.space, found))

    def _trace(self, f: Callable[..., object]) -> list[Value]:
        return explore(self.graph, lambda: self._call(f, self.state, self.time), merge_arrays).tolist()

    def _trace_if_faithful(self) -> list[Value]:
        """Outside a compiled model, f may also run as it is: then there are no outputs."""
        wanted = self._call(self.f, self.start, self.t)
        try:
            outputs = self._trace(Rebinder()(self.f))
            return outputs if np.allclose(self._evaluate(outputs, self.start, self.t)[0], wanted, 1e-7, 0) else []
        except (Untraceable, Exception):
            return []

    def _evaluate(
        self, outputs: list[Value], x: np.ndarray, t: Value, seeds: Sequence[Tangent] = ()
    ) -> tuple[list[Value], list[Value]]:
        places = [node.index for node in self.state]
        leaves = dict(zip(places, x, strict=True)) | {self.time.index: t}
        constants = None if self.outer else self.graph.constants
        return evaluate(outputs, leaves, constants, dict(zip(places, seeds, strict=False)))

    def rates(self, z: np.ndarray, elapsed: Value) -> np.ndarray:
        x, departures, t = z[0], z[1:], self.t + elapsed
        if x.ndim > 1 and not self.takes_batches:
            return np.stack([self.rates(z[..., k], elapsed) for k in range(x.shape[1])], axis=-1)
        if not self.outputs:
            rate, flat = lambda y: self._call(self.f, y, t), flatten(x)[0]
            slopes = [departures @ differences(rate, flat, flat, x, np.zeros(len(x)))] if len(departures) else []
            return np.vstack([rate(x), *slopes])
        return as_rows(z, *self._evaluate(self.outputs, x, t, as_seeds(z)))

    def switches(self, x: np.ndarray, elapsed: Value) -> list[Value]:
        if not self.tests or (x.ndim > 1 and not self.takes_batches):
            return []
        return self._evaluate(self.tests, x, self.t + elapsed)[0]
