"""What every Gaussian program shares: a plan that compiles and keeps it, and the checked `advance` and `observe`."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from ...compiler import jit
from ...compiler.graph import TooLarge, Value, both, negate, total
from ...compiler.program import Program
from ...linalg.factors import merge
from ...model.gaussian import presence
from ...model.model import CLOCK
from ...tracing.linearization import GaussianFunction
from . import mixing
from .carry import Belief, Coupled, Frame
from .recipe import Recipe, may_be_exact
from .record import Record
from .report import any_present, innovation_shapes, innovation_size, report_update
from .step import Step

# Past either of these, loops compile much faster than unrolled code, and run about as fast.
LARGEST_GROUP = 7  # coupled states; fewer when each costs more, and more when lanes repay it
UNROLL_BUDGET = 7000  # operations, beyond the model's own
MOTION, CONSTRAINTS, FIRST_SENSOR = range(3)  # what was running when a program stopped


class Heavy(Exception):
    """A step turned out to be too much code to write twice."""


class Plan:
    """The compiled programs of one structure. They agree on lanes, and on unrolling, which the first one settles."""

    def __init__(self, recipe: Recipe, lanes: int, groups: tuple[int, ...]) -> None:
        n = recipe.space.dims
        self.recipe, self.layout, self.lanes = recipe, recipe.layout, lanes
        self.groups: list[int] | None = [0] * n if self.layout.modes else list(groups)
        if recipe.large or n > 60:
            self.groups, self.lanes = None, 1
        self.kernels: dict[tuple[Any, ...], jit.Kernel] = {}
        self.record_size, self.is_light = 0, True

    def kernel(self, write: Callable[..., None], unknown: bool, *options: Any, release_gil: bool = True) -> jit.Kernel:
        key = write, unknown, *options
        if key not in self.kernels:
            with jit.lock:
                if key not in self.kernels:
                    self.kernels[key] = jit.compile_program(
                        self.program(write, unknown, *options), release_gil=release_gil
                    )
        return self.kernels[key]

    def program(self, write: Callable[..., None], unknown: bool, *options: Any) -> Program:
        own = 3 * sum(len(each.graph.table) for each in self.recipe.functions)
        flows = any(each.flows for each in self.recipe.functions)
        largest = LARGEST_GROUP - max(unknown + ("smooth" in options), 2 * flows) + 2 * (self.lanes > 1)
        while True:
            if self.groups and not self.kernels and max(map(self.groups.count, self.groups)) > largest:
                self.groups, self.lanes = None, 1
            program = Program(self.lanes)
            if self.groups and not self.kernels:
                program.graph.limit = UNROLL_BUDGET and UNROLL_BUDGET * (1 + bool(self.layout.modes)) + own
            frame = Frame(program, self.recipe.space.dims, self.groups, unknown, row_lanes(self.recipe.space.dims))
            try:
                write(self, frame, *options)
            except Coupled:
                assert not self.kernels, "programs of one plan must couple the same states"
            except Heavy:
                self.is_light = False
            except TooLarge:
                self.groups, self.lanes = None, 1
            else:
                self.record_size, program.graph.limit = Record.size(frame, self.layout), math.inf
                return program


_plans: dict[tuple[Any, ...], Plan] = {}
MOST_PLANS = 200


@lru_cache(64)
def _groups(n: int, couplings: tuple[int, ...] | None) -> tuple[int, ...]:
    """For each state, the first that it is coupled with."""
    groups = [0] * n if couplings is None else list(range(n))
    merge(groups, (divmod(place, n) for place in couplings or ()))
    return tuple(map(groups.index, groups))


def plan_for(recipe: Recipe, purpose: Any, lanes: int = 1, couplings: tuple[int, ...] | None = None) -> Plan:
    """`couplings` are the places of U that start out nonzero, or None if any may be."""
    groups = _groups(recipe.space.dims, couplings)
    key = recipe.key, purpose, lanes, groups, UNROLL_BUDGET
    if (plan := _plans.get(key)) is None:
        with jit.lock:
            if len(_plans) >= MOST_PLANS:
                del _plans[next(iter(_plans))]
            plan = _plans.setdefault(key, Plan(recipe, lanes, groups))
    return plan


def row_lanes(n: int) -> int:
    """The width of SIMD values in the looped tier: the widest, unless rows would be much padded to suit it."""
    return jit.most_lanes() if n > 64 or (n > 12 and -n % 8 < 4) else jit.lane_count()


def holes(function: GaussianFunction) -> Value:
    """Whether an input is NaN or infinite, which an `if` in the function could hide."""
    inputs = [np.atleast_2d(np.asarray(x, object)) for name, x in function.arguments.items() if name not in CLOCK]
    sums = np.array([total(row.flat) for x in inputs for row in x], object)
    return len(sums) > 0 and ~(abs(total(function.ws.computed(sums))) < math.inf)


def advance(step: Step, belief: Belief, arguments: dict[str, Any], fail: Callable[[Value, int], None]) -> None:
    assert step.recipe.motion
    motion = step.function(step.recipe.motion, arguments)
    if belief.modes:
        mixing.predict(step, belief, arguments)
    else:
        step.predict(belief, motion)
    fail(step.broken(belief) | holes(motion), MOTION)


def observe(
    step: Step,
    belief: Belief,
    name: Any,
    reading: np.ndarray,
    arguments: dict[str, Any],
    fail: Any,
    *report: Any,
    is_whole: bool | None = None,
) -> None:
    """Apply a reading if any of it is present. `report` is where to write the innovation, and whether with its gain.

    `is_whole` is True if the caller has seen the reading to be whole, and False if it has dealt with most that are.
    """
    sensor, number = step.function(step.recipe.sensors[name], arguments), step.recipe.names.index(name)
    space, before = sensor.traced.space, (belief.deviance.value, belief.mantissa.value)
    step.ws.exact_zeros = step.ws.unknown or may_be_exact(sensor.traced)
    if report:
        report_update(step, belief, sensor, reading, number, *report)
    present, whole = any_present(space, reading), reduce(both, presence(space, reading))
    cases = [(space.dims == 1, present)]  # whether the reading is sure to be whole, and when that code runs
    if is_whole:
        cases = [(True, True)]
    elif is_whole is None and space.dims > 1 and not report and step.is_light(space.dims):
        cases = [(True, whole), (False, both(present, negate(whole)))]
    for is_read_whole, case in cases:
        sensor.is_read_whole = is_read_whole
        with step.program.when(case):
            if belief.modes:
                accepted = mixing.update(step, belief, sensor, reading, number, before)
                if report:
                    report[0][innovation_size(innovation_shapes(step.space, space, gain=False)) - 1] = accepted
            elif not report:
                step.update(belief, sensor, reading, number)
            fail(step.broken(belief) | both(whole, holes(sensor)), FIRST_SENSOR + number)
    step.ws.exact_zeros = step.ws.unknown
