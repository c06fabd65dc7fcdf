"""A model as the Gaussian methods read it: means, noises and constraints, with the numbers apart from the structure."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, Protocol

import numpy as np

from ...compiler.graph import ancestors, is_zero
from ...engine.filter import Filter
from ...engine.method import Gate
from ...errors import ModelError
from ...linalg.conditional import Conditional
from ...linalg.factors import Factors
from ...model.model import CLOCK
from ...tracing.components import Components, read_components
from ...tracing.expression import Examples, Expression, Table
from ...tracing.function import TracedModel
from ...tracing.laplace import is_density, read_sensor
from ...tracing.linearization import GaussianFunction
from ...tracing.readers import require_gaussian
from .gate import gate_limits, gates_by_sensor
from .layout import StateLayout


class Approximation(Protocol):
    """A method's part in the filter. Its settings are part of the compiled code, which its `key` stands for."""

    @property
    def iterations(self) -> int | None: ...

    @property
    def is_first_order(self) -> bool: ...

    @property
    def has_sigma_points(self) -> bool: ...

    @property
    def key(self) -> str: ...

    def approximate(self, function: GaussianFunction, mean: np.ndarray, belief: Factors) -> Conditional: ...

    def require_size(self, dims: int) -> None: ...


class Sides(NamedTuple):
    """Which bounds one component of a constraint has."""

    lower: bool
    upper: bool
    is_equality: bool


class Bounded(NamedTuple):
    function: Expression
    bounds: Table  # the lower ones, then the upper
    sides: tuple[Sides, ...]


class GaussianModel(Filter):
    """`motions` has the motion, or each mode of a `Switching` one."""

    shares_sensors = True
    has_densities = False  # whether it takes any sensor by Laplace's method
    own_steps: Callable[..., Any] | None = None  # a kind of `KalmanStep` to take in place of the plain one

    def __init__(
        self,
        traced: TracedModel,
        method: Approximation,
        gate: Gate,
        motion: Examples | None,
        sensors: dict[str | None, Examples],
    ) -> None:
        model = traced.model
        require_gaussian(model.prior, "prior")
        method.require_size(traced.space.dims)
        super().__init__(traced, motion, sensors)
        pool, self.method = self.pool, method
        self.motions: list[Expression] = []
        self.sensors: dict[str | None, Expression] = {}
        self.spreads: dict[str | None, Expression] = {}  # what some sensors' innovations say through their noise
        self.mixtures: dict[str | None, Components] = {}
        for each in () if motion is None else traced.motions(motion):
            self.motions.append(pool.add(each.moments()))
        self.gates = {} if gate is None else gates_by_sensor(model, gate)
        for name, examples in sensors.items():
            sensor, spread = self._read(name, examples)
            self.sensors[name] = pool.add(sensor)
            if spread is not None:
                self.spreads[name] = pool.add(spread)
            if sensor.extras:
                self.has_densities = True
                if parts := read_components(traced.sensor(name, examples)):
                    self.mixtures[name] = Components([*map(pool.add, parts.gaussians)], pool.add(parts.chances))
        if traced.may_have_heavy_tails is None:  # the first filter decides, so that all have one layout
            traced.may_have_heavy_tails = self._may_have_heavy_tails()
        self.layout = StateLayout.of(model, traced.may_have_heavy_tails or bool(self.gates))
        self.transition = pool.table(model.motion.transition) if self.layout.modes and self.motions else None
        self.gate: Table | None = None  # the `gate_limits` of each sensor, by its number
        if self.gates and not self.gates.keys().isdisjoint(sensors):
            most = max(each.space.dims for each in self.sensors.values())
            self.gate = pool.table(np.array([gate_limits(self.gates.get(name, 1.0), most) for name in model.sensors]))
        self.constraints: list[Bounded] = []
        if model.constraints:
            self._add_constraints()
        self.constants, self.state_size = pool.constants(), self.layout.size

    def _read(self, name: str | None, examples: Examples) -> tuple[Expression, Expression | None]:
        function, is_gated = self.traced.sensor(name, examples), name in self.gates
        found = read_sensor(self.traced, function, self.method.iterations == 1, is_gated)
        if is_gated and is_density(found[0]):
            raise ModelError(
                f"a gate cannot judge the {function.name}, which is taken by its density: give it a density with heavy "
                "tails, such as a km.Mixture, and name only the other sensors in gate={...}"
            )
        return found

    def _may_have_heavy_tails(self) -> bool:
        """A sensor that takes inputs cannot be read before it is given some, so until then it may."""
        for name, asked in self.model.sensor_signatures.items():
            if (sensor := self.sensors.get(name)) is None:
                if not set(asked.names) <= set(CLOCK):
                    return True
                sensor = self._read(name, dict.fromkeys(asked.names, np.ones((1, 1))))[0]
            if sensor.arrays[-1] is not None:
                return True
        return False

    def _add_constraints(self) -> None:
        pool = self.pool
        for constraint, function in zip(self.model.constraints, self.traced.constraints(), strict=True):
            expression = pool.add(function.value())
            lower, upper = constraint.bounds(expression.space.size)
            sides = map(Sides, (lower > -np.inf).tolist(), (upper < np.inf).tolist(), (lower == upper).tolist())
            self.constraints.append(Bounded(expression, pool.table(np.concatenate([lower, upper])), tuple(sides)))

    @property
    def key(self) -> tuple[Any, ...]:
        sides = self.constraints and tuple([each.sides for each in self.constraints])
        return (
            self.method.key,
            self.layout.key,
            self.pool.key,
            len(self.motions),
            self.gate and (self.gate, *[name in self.gates for name in self.sensors]),
            sides or None,
            self.own_steps,
        )

    @property
    def is_large(self) -> bool:
        """Whether a function has a matrix that is too big to unroll."""
        functions = self.pool.functions
        if self.space.dims > 8 and any(each.flows for each in functions):
            return True
        return any(each.matrix or Table in map(type, each.arrays) for each in functions)

    def may_doubt(self, sensor: str | None) -> bool:
        """Whether a sensor has a gate or heavy tails."""
        return sensor in self.gates or self.sensors[sensor].arrays[-1] is not None

    def kind(self, sensor: str | None) -> Hashable:
        is_apart = sensor in self.spreads or sensor in self.mixtures  # its further functions share no code
        return self.sensors[sensor].identity, sensor in self.gates, is_apart and (sensor,)


def may_be_exact(sensor: Expression) -> bool:
    """Whether a sensor's noise could vanish, so that a slope left by rounding would pass for perfect information."""
    if is_density(sensor):
        return False
    _, weights, columns, *_ = sensor.arrays
    if weights is None or len(weights) < sensor.space.dims or any(map(is_zero, weights)):
        return True
    return any(
        node.op == "symbol" for node in ancestors([*weights, *(columns.flat if type(columns) is np.ndarray else ())])
    )
