"""The sweep and the rollout of one model, as a filter that the engine can scan."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from ...compiler.cache import kept
from ...compiler.graph import ancestors
from ...compiler.interpreter import Executor
from ...compiler.program import Program, View
from ...engine.fields import Fields, Shape
from ...engine.filter import Filter
from ...engine.step import Step
from ...linalg.looped import Looped
from ...linalg.workspace import Workspace
from ...tracing.evaluator import Evaluator
from ...tracing.expression import Expression
from ...tracing.laplace import is_density
from ...tracing.linearization import static_components
from ..kalman.carry import Tier
from ..kalman.filter import KalmanFilter
from ..kalman.functions import BoundModel
from ..kalman.kernels import row_lanes
from ..kalman.model import may_be_exact
from . import information, terms
from .rollout import SUMS, RolloutStep
from .sweep import SweepStep
from .terms import Partition

MOST_UNROLLED = 1200  # multiplications in a sweep's row, roughly


class Structure(NamedTuple):
    partition: Partition
    layout: Fields  # of the state of either pass
    noise_varies: bool  # whether any noise depends on the state, so that each sweep changes the cost a little
    has_exact_terms: bool  # whether there are constraints, or readings that may have no noise


class PassFilter(Filter):
    shares_sensors = True

    def __init__(self, kalman: KalmanFilter) -> None:
        self.kalman, self.traced, self.model, self.space = kalman, kalman.traced, kalman.model, kalman.space
        self.pool, self.constants, self.has_fixed_cost = kalman.pool, kalman.constants, kalman.has_fixed_cost
        self.motion_arguments, self.sensor_arguments = kalman.motion_arguments, kalman.sensor_arguments
        self.structure = kept((Structure, self.key), lambda: _structure(kalman))
        (moving, _, shocks), n = self.structure.partition, self.space.dims
        self.state_size = self.structure.layout.size
        self.row_cost = 100 + len(moving) * (len(moving) + shocks) * (n + shocks) + 2 * n * n

    @property
    def key(self) -> tuple[Any, ...]:
        kalman = self.kalman
        sides, doubts = tuple(each.sides for each in kalman.constraints), tuple(map(kalman.may_doubt, kalman.sensors))
        return self.space.key, self.pool.key, len(kalman.motions), sides, doubts

    def kind(self, sensor: str | None) -> Hashable:
        return self.kalman.kind(sensor)

    def row_outputs(self, task: str) -> dict[str, Shape]:
        """The path before and at each row, and then what `problem.Problem` keeps beside it."""
        partition, size = self.structure.partition, self.space.size
        shocks = partition.shocks
        shapes: dict[str, Shape] = {"before": (size,), "here": (size,), "shocks": (shocks,), "scale": (1,)}
        shapes["about"] = (size,)  # where the motion's noise is taken
        shapes["policy"] = shocks, 2 + self.space.dims + shocks
        shapes["limits"] = terms.limit_count(self.kalman.constraints) or 1, 2
        return shapes if task == "sweep" else shapes | {"after": (size,), "new_shocks": (shocks,)}

    def reading_output(self, task: str, sensor: str | None) -> int:
        return terms.reading_fields(self.kalman.sensors[sensor].space.dims).size

    def step(self, program: Executor, constants: View, task: str, variant: Hashable) -> Step[Any]:
        assert isinstance(program, Program)
        is_small = self.row_cost < MOST_UNROLLED
        ws = Workspace() if is_small else Looped(program, row_lanes(self.space.dims))
        bound, (partition, layout, *_) = _bound(self.kalman, program, constants), self.structure
        return (SweepStep if task == "sweep" else RolloutStep)(bound, ws, partition, layout)


def _bound(kalman: KalmanFilter, program: Program, constants: View) -> BoundModel:
    """Unrolled, so that the zeros of slopes and of noise are known, unless a function is too dense for that."""
    n = kalman.space.dims
    bound = BoundModel(Tier(program, n, [0] * n, False, 1), kalman, constants)
    functions = {each.identity: each for each in kalman.pool.functions if not (each.flows or each.opaque)}.values()
    if kalman.is_large or any(Evaluator(program, bound.constants, each).is_dense for each in functions):
        return BoundModel(Tier(program, n, None, False, row_lanes(n)), kalman, constants)
    return bound


def _structure(kalman: KalmanFilter) -> Structure:
    space, partition = kalman.space, Partition(tuple(range(kalman.space.dims)), (), 1)
    for expression in kalman.motions:
        is_static = np.array(static_components(expression))
        is_static[0] &= not is_static.all()  # the moving triangle is never empty
        moving, static = (tuple(np.flatnonzero(each).tolist()) for each in (~is_static, is_static))
        program = Program()  # only to count the shocks
        arguments = {name: program.array(name, x.shape or (1,)) for name, x in expression.arguments.items()}
        arguments = {name: x if expression.arguments[name].shape else x[0] for name, x in arguments.items()}
        motion = _bound(kalman, program, program.array("constants", kalman.constants.shape)).function(
            expression, arguments
        )
        partition = Partition(
            moving, static, len(terms.shock_columns(motion, program.array("x", (space.size,)).read(), moving))
        )
    numbers = dict.fromkeys(("softness", "softened", "gated_df", "patience", "length", *SUMS), ())
    layout = Fields(**numbers, x=(space.size,), spread=(space.dims,), **information.shapes(partition))
    has_exact_terms = bool(kalman.constraints) or any(map(may_be_exact, kalman.sensors.values()))
    noise_varies = any(map(_noise_varies, [*kalman.motions, *kalman.sensors.values()]))
    return Structure(partition, layout, noise_varies or has_exact_terms, has_exact_terms)


def _noise_varies(function: Expression) -> bool:
    if is_density(function):  # whose cost is its own, wherever the sweep was
        return False
    if function.opaque or function.flows:
        return True
    state = {node.index for node in function.state}
    return any(node.index in state for node in ancestors(function.outputs[function.space.size :]))
