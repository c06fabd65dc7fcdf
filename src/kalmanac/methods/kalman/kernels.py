"""The compiled programs of one Kalman filter's structure, and the choice between unrolled and looped code."""

from __future__ import annotations

import math
from collections.abc import Hashable
from functools import lru_cache
from typing import Any

from ...compiler import jit
from ...compiler.graph import TooLarge
from ...compiler.program import Program, View
from ...engine.calls import single
from ...engine.filter import BACKWARD, Context, Filter, Kernels, Writer
from ...engine.step import Step
from ...linalg.factors import merge
from ...linalg.looped import LONG_ROWS, Looped
from ...linalg.rotations import FEW_PIVOTS
from ...tracing.linearization import moving_dims
from ...tracing.restriction import leading
from ...tracing.substep import is_linear_flow
from .carry import Coupled, KalmanState, Tier
from .constraints import ConstrainedStep
from .functions import BoundModel
from .model import GaussianModel
from .plain import PlainStep
from .record import record_type
from .smoother import SmootherStep
from .static import StaticSmootherStep
from .steady import SettlingStep
from .step import KalmanStep, TooHeavy
from .switching import SwitchingStep

# Past either of these, loops compile much faster than unrolled code, and run about as fast.
LARGEST_GROUP = 7  # coupled states; fewer when each costs more, and more when lanes repay it
LARGEST_PLAIN_GROUP = 5
UNROLL_BUDGET = 7000  # operations, beyond the model's own
MOST_UNROLLED = 60  # states, however sparse
FEWEST_STATIC = 16  # states, for which the smoother in `static` is the quicker


def steps_for(bound: BoundModel, task: str, may_repeat: bool = False, may_settle: bool = False) -> Step[KalmanState]:
    """The model's own steps, or else the plain ones, and what it wraps round them."""
    if task in BACKWARD:
        return (StaticSmootherStep if bound.tier.moving < bound.tier.n else SmootherStep)(bound, task)
    if own := bound.model.own_steps:
        step: KalmanStep = own(bound, task, may_repeat)
    elif bound.model.layout.modes:
        step = SwitchingStep(bound, task)
    elif may_settle and bound.tier.program.lanes == 1 and not bound.tier.ws.unknown:
        step = SettlingStep(bound, task, may_repeat)
    else:
        step = KalmanStep(bound, task, may_repeat)
    return ConstrainedStep(step) if bound.model.constraints else step


class KalmanKernels(Kernels):
    """They agree on unrolling too, which the first one settles. A variant is whether any variance is infinite."""

    def __init__(
        self,
        model: GaussianModel,
        lanes: int,
        groups: tuple[int, ...],
        may_settle: bool,
        needs_loops: bool,
    ) -> None:
        super().__init__(lanes)
        n, self.may_settle, self.may_repeat = model.space.dims, may_settle, True
        self.groups: list[int] | None = [0] * n if model.layout.modes else list(groups)
        self.moving = smoothed_dims(model)
        if needs_loops or model.is_large or n > MOST_UNROLLED:
            self._loop()

    @property
    def choices(self) -> tuple[Any, ...]:
        return self.lanes, self.record_size, self.groups, self.may_repeat

    @choices.setter
    def choices(self, choices: tuple[Any, ...]) -> None:
        self.lanes, self.record_size, self.groups, self.may_repeat = choices

    def _loop(self) -> None:
        self.groups, self.lanes = None, 1

    def program(self, filter: Filter, write: Writer, task: str, variant: Hashable, *options: Hashable) -> Program:
        """What the steps couple, and how long they are, shows only as they are written: then it starts again."""
        assert isinstance(filter, GaussianModel)
        functions, n = filter.pool.functions, filter.space.dims
        own = 3 * sum({each.identity: len(each.graph.table) for each in functions}.values())
        has_substeps = any(each.flows and (self.lanes > 1 or not is_linear_flow(each)) for each in functions)
        extra_cost = max(bool(variant) + (task == "record"), 2 * has_substeps)
        largest = LARGEST_GROUP - extra_cost + 2 * (self.lanes > 1)
        lanes = row_lanes(n)
        if isinstance(filter.own_steps, type) and issubclass(filter.own_steps, PlainStep):  # whose rows never shorten
            lanes = jit.most_lanes()
            largest = largest if any(each.flows for each in functions) else LARGEST_PLAIN_GROUP
        if task in ("record", *BACKWARD) and self.moving < n:
            self._loop()
        while True:
            if self.groups and not self.compiled and max(map(self.groups.count, self.groups)) > largest:
                self._loop()
            program = Program(self.lanes)
            if self.groups and not self.compiled:
                program.graph.limit = UNROLL_BUDGET and UNROLL_BUDGET * (1 + bool(filter.layout.modes)) + own
            tier = Tier(program, n, self.groups, bool(variant), lanes)
            if write is single and isinstance(tier.ws, Looped):
                tier.ws.is_brief, tier.works_in_target = True, _takes_a_pass(filter)
            tier.moving = n if self.groups else self.moving

            def step(constants: View, tier: Tier = tier) -> Step[KalmanState]:
                return steps_for(BoundModel(tier, filter, constants), task, self.may_repeat, self.may_settle)

            try:
                write(
                    Context(program, filter, task, step, size := record_type(tier).size(tier, filter.space)), *options
                )
            except Coupled:
                assert not self.compiled, "programs of one structure must couple the same states"
            except TooHeavy:
                self.may_repeat = False
            except TooLarge:
                self._loop()
            else:
                self.record_size, program.graph.limit = size, math.inf
                return program


def _takes_a_pass(model: GaussianModel) -> bool:
    """Whether each step is no more than a pass over a large triangle."""
    n, functions = model.space.dims, [*model.motions, *model.sensors.values()]
    if n < LONG_ROWS or model.constraints or model.layout.modes or any(each.matrix for each in functions):
        return False
    is_light = all(each.space.dims <= FEW_PIVOTS for each in model.sensors.values())
    return is_light and all(8 * moving_dims(each) <= n for each in model.motions)


def smoothed_dims(model: GaussianModel) -> int:
    """How many leading states the smoother follows from row to row: all, unless it pays to leave out static ones.

    A constraint or a jump can change a state that the motion leaves alone, so then none counts as static.
    """
    n = model.space.dims
    if n <= FEWEST_STATIC or model.constraints or model.layout.modes or any(map(model.may_doubt, model.sensors)):
        return n
    moving = moving_dims(model.motions[0]) if model.motions else leading(model.space, 1).dims
    return moving if n - moving >= max(moving, FEWEST_STATIC) else n


@lru_cache(64)
def groups_of(n: int, couplings: tuple[int, ...] | None) -> tuple[int, ...]:
    """For each state, the first that it is coupled with. `couplings` are places in U, or None if any may be nonzero."""
    groups = [0] * n if couplings is None else list(range(n))
    merge(groups, (divmod(place, n) for place in couplings or ()))
    return tuple(map(groups.index, groups))


def row_lanes(n: int) -> int:
    """The width of SIMD values in the looped tier: the widest, unless rows would be much padded to suit it."""
    return jit.most_lanes() if n > 64 or (n > 12 and -n % 8 < 4) else jit.lane_count()
