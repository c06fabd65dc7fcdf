"""A small grid's ordinary rows, as a compiled filter of the engine.

A row is ordinary if its belief stays on whole cells and nothing goes wrong. Any other fails, with the state as it was
before that row, and `GridFilter` takes it from there: that divides cells, follows tails again, and raises the errors.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Hashable
from functools import partial, reduce
from operator import add

import numpy as np

from ...compiler import graph
from ...compiler.graph import INT, Value, both, either, maximum, negate, select, total
from ...compiler.interpreter import Executor
from ...compiler.program import Program, View
from ...engine.failure import Fail
from ...engine.fields import Fields, Shape
from ...engine.step import MotionCall, Row, SensorCall, Step, loaded
from ...engine.stepper import Given
from ...tracing.constants import Constants
from ...tracing.expression import Examples
from ..sampling.filter import SamplingFilter, asked_of
from ..sampling.mapped import Mapped
from .bayes import ASTRAY, Walls, arrived, excuse_breakdowns, news_from
from .belief import is_wider, moments_of
from .ends import LEAK, Outside, shares_after_move, shares_after_reading
from .filter import GridFilter, GridState, Visit
from .lattice import REACH, Lattice
from .logs import LIFT, exp, log_sum
from .loops import copy_cells, each_cell, fill, highest, peak_of, room
from .moves import CompiledMove, forms_of
from .parts import Parts
from .resolve import Guided, find_sharp

MOST_CELLS = 20_000  # past which Python takes little of a row's time
_MOST_SENSORS = 8  # each has its own copy of the update's code
_RULER_NUMBERS = ("origin", "step", "middle")
_RULER_VECTORS = ("gaps", "edges", "nodes")
_RULER_INDICES = ("slots", "neighbours", "triples")

GridViews = dict[str, View]


class CompiledGrid(SamplingFilter):
    """A state is a belief. If it `smooths`, the move into the latest row follows, and a record is a copy of both."""

    has_fixed_cost = False

    def __init__(
        self, grid: GridFilter, motion: Examples | None, sensors: dict[str | None, Examples], smooths: bool = False
    ) -> None:
        super().__init__(traced := grid.traced, motion, sensors)
        self.grid, self.smooths = grid, smooths
        self.lattice = lattice = grid.lattice
        self.sensors = {name: Mapped(traced.sensor(name, examples), Guided()) for name, examples in sensors.items()}
        self.reading_spaces = {name: sensor.space for name, sensor in self.sensors.items()}
        for sensor in self.sensors.values():
            self.pool.add(sensor.traced)
        self.compiles = not self.pool.opaque and len(sensors) <= _MOST_SENSORS
        shapes: dict[str, Shape] = {"log": (lattice.size,), "faint": (lattice.size,)}
        shapes |= {"outside": (2 * lattice.dims,), "loglik": ()}
        if smooths:
            shapes |= {"has_moved": (), "predicted": (lattice.size,)}
            shapes |= {f"motion {name}": x.shape[2:] for name, x in (motion or {}).items()}
        self.motion, self.forms = None, None
        if motion is not None:
            self.motion = Mapped(traced.motions(motion)[0], Parts(self.space))
            self.pool.add(self.motion.traced)
            self.forms = forms_of(self.motion, lattice.dims)
            example = {name: x[0, 0] for name, x in motion.items()}
            self.compiles = self.compiles and self.forms is not None and grid.takes_one_move(example)
        self.fields = Fields(**shapes)
        self.state_size = self.record_size = self.fields.size
        self.row_cost = 100.0 * lattice.size
        self.tables = {name: self.pool.table(np.ravel(x)) for name, x in self._numbers().items()}
        self.constants = self.pool.constants()

    def _numbers(self) -> dict[Hashable, np.ndarray]:
        """Those of the grid, which like a model's are no part of the code."""
        grid, lattice = self.grid, self.lattice
        found: dict[Hashable, np.ndarray] = {"points": lattice.points}
        if grid.walls:
            found |= {"allowed": grid.walls.allowed.astype(float), "open_ends": grid.walls.open_ends}
        for i, ruler in enumerate(lattice.rulers):
            found |= {(name, i): getattr(ruler, name) for name in (*_RULER_NUMBERS, *_RULER_VECTORS)}
            found |= {("column", i): lattice.columns[i], ("widths", i): lattice.widths[i]}
        return found

    def lattice_in(self, constants: Constants) -> Lattice:
        """The same lattice, with a program's arrays for its own."""
        p, lattice, axes = constants.view.program, copy.copy(self.lattice), range(self.lattice.dims)
        found = {name: constants[table] for name, table in self.tables.items()}
        lattice.points = found["points"].part(0, lattice.size, lattice.dims)
        lattice.columns = tuple(found["column", i] for i in axes)
        lattice.widths = tuple(found["widths", i] for i in axes)
        lattice.rulers = tuple(
            ruler._replace(
                **{name: found[name, i][0] for name in _RULER_NUMBERS},
                **{name: found[name, i] for name in _RULER_VECTORS},
                **{name: p.table(getattr(ruler, name)) for name in _RULER_INDICES},
            )
            for i, ruler in enumerate(self.lattice.rulers)
        )
        return lattice

    @property
    def key(self) -> tuple[Hashable, ...]:
        lattice = self.lattice
        roles = self.model.motion is None, self.motion is None, len(self.model.sensors), *self.sensors
        return lattice.shape, lattice.wraps, lattice.angles, lattice.even, self.smooths, self.pool.key, roles

    def step(self, program: Executor, constants: View, task: str, variant: Hashable) -> CompiledGridStep:
        assert isinstance(program, Program)
        return CompiledGridStep(self, Constants(self.pool, constants))

    def loglik(self, states: np.ndarray) -> np.ndarray:
        return states[..., self.fields.spans["loglik"].start]

    def packed(self, state: GridState, visit: Visit | None = None) -> np.ndarray | None:
        """As a vector, if it is ordinary. The smoother's has the `visit` to the row after."""
        if not state.is_ordinary or (visit and not visit.predicted.is_ordinary):
            return None
        vector, spans = np.zeros(self.state_size), self.fields.spans
        vector[spans["log"]] = state.log.ravel()
        if state.faint is not None:
            vector[spans["faint"]] = state.faint.ravel()
        vector[spans["outside"]] = state.outside.shares
        vector[spans["loglik"]] = state.loglik
        if visit and visit.arguments is not None:
            vector[spans["has_moved"]] = 1.0
            vector[spans["predicted"]] = visit.predicted.log.ravel()
            for name, x in visit.arguments.items():
                vector[spans[f"motion {name}"]] = np.ravel(x)
        return vector

    def unpacked(self, vector: np.ndarray) -> GridState:
        spans, lattice = self.fields.spans, self.lattice
        log, faint = (vector[spans[name]].reshape(lattice.shape) for name in ("log", "faint"))
        outside = Outside(lattice, vector[spans["outside"]].tolist(), "")
        return GridState(log, outside, float(self.loglik(vector)), discrete=False, faint=faint > 0)

    def visit(self, record: np.ndarray) -> Visit:
        fields, filtered = self.fields.split(record), self.unpacked(record)
        if not fields["has_moved"]:
            return Visit(None, filtered, filtered)
        names = self.motion_arguments or ()
        arguments: Given = asked_of({name: fields[f"motion {name}"][()] for name in names}, names)
        return Visit(arguments, filtered._replace(log=fields["predicted"].reshape(self.lattice.shape)), filtered)


class CompiledGridStep(Step[GridViews]):
    """It works on a copy of the state, which it stores at the end of each row."""

    def __init__(self, filter: CompiledGrid, constants: Constants) -> None:
        self.filter, self.constants, self.p = filter, constants, constants.view.program
        self.lattice = filter.lattice_in(constants)
        if filter.motion and filter.forms:
            self.move = CompiledMove(self.lattice, filter.motion, filter.forms, constants)

    def load(self, stored: View, target: View) -> GridViews:
        vector = copy_cells(room(stored, self.filter.state_size), stored)
        return self.filter.fields.views(vector) | {"vector": vector, "target": target}

    def store(self, state: GridViews, target: View) -> None:
        copy_cells(target, state["vector"])

    def predict(self, state: GridViews, call: MotionCall) -> None:
        filter, log, fail = self.filter, state["log"], call.fail
        self.move.plan(call.arguments, fail)
        walls = None
        if filter.grid.walls:
            allowed, open_ends = (self.constants[filter.tables[name]] for name in Walls._fields)
            walls = Walls(allowed, open_ends.read().reshape(-1, 2))

        def account(kept: Value, spilled: np.ndarray) -> None:
            self._keep_outside(state, shares_after_move(state["outside"].read(), kept, list(spilled.flat)), fail)

        predicted, faint, _ = arrived(*self.move.forward(exp(log, LIFT)), walls, REACH, account)
        copy_cells(log, predicted)
        copy_cells(state["faint"], faint)
        if filter.smooths:
            state["has_moved"].store(1.0)
            copy_cells(state["predicted"], log)
            for name in filter.motion_arguments or ():
                state[f"motion {name}"].write(loaded(call.arguments)[name])

    def _keep_outside(self, state: GridViews, shares: list[Value], fail: Fail) -> None:
        fail(negate(total(shares) <= LEAK))
        for k, share in enumerate(shares):
            state["outside"][k] = share

    def update(self, state: GridViews, call: SensorCall) -> Value:
        p, lattice, before, fail = self.p, self.lattice, state["log"], call.fail
        sensor = self.filter.sensors[call.sensor]
        with p.when(reduce(either, [x == x for x in call.values.read()])):
            sensed = [room(before, lattice.size) for _ in range(sensor.width)]
            inputs = {name: call.arguments[name] for name in sensor.traced.arguments}
            sensor.fill_in_program(sensed, lattice.points, inputs, self.constants, given=call.values)
            likelihood, guides = sensed[0], sensed[1:] or sensed
            excuse_breakdowns(before, likelihood, fail)
            chosen, is_static = p.scratch(lattice.size, kind=INT, may_last=True), self.filter.model.motion is None
            fail(find_sharp(chosen, before, guides, lattice.rulers, lattice.shape, is_static=is_static)[0] > 0)
            log = each_cell(add, before, likelihood)
            evidence = log_sum(log)
            faintest = peak_of(lambda x, faint: select(faint > 0, x, -math.inf), log, state["faint"])
            fail(negate(both(evidence > -math.inf, faintest < highest(log))))
            fill(log, lambda x: x - evidence, log)
            shares = tuple(state["outside"].read())
            self._keep_outside(state, shares_after_reading(before, log, shares, lattice.shape), fail)
            state["loglik"].store(state["loglik"].load() + evidence + graph.call("log1p", -total(shares)))
            copy_cells(before, log)
        return True

    def write(self, state: GridViews, out: dict[str, View], fail: Fail) -> None:
        if not out:
            return
        lattice = self.lattice
        mean, cov, least = moments_of(lattice, exp(state["log"]), lattice.columns, lattice.widths)
        if lattice.dims == 1:
            cov[0, 0] = maximum(cov[0, 0], least[0])
        else:
            fail(negate(is_wider(cov, least)))
        out["mean"].write(mean)
        out["cov"].write(cov)

    def finish(self, state: GridViews, row: Row, is_shown: bool) -> None:
        super().finish(state, row, is_shown)
        self.store(state, state["target"])

    def record(self, state: GridViews, record: View) -> None:
        copy_cells(record.flat(), state["vector"])
        state["has_moved"].store(0.0)

    def backward(self, state: GridViews, row: Row) -> None:
        assert row.record is not None
        spans, record = self.filter.fields.spans, row.record.flat()
        if self.filter.motion:
            with self.p.when(state["has_moved"].load() > 0):
                smoothed = self._smoothed(state, self.filter.fields.views(record)["log"], row.fail)
                copy_cells(state["vector"], record)
                copy_cells(state["log"], smoothed)
        first = spans["has_moved"].start
        size = self.filter.state_size - first
        copy_cells(state["vector"].part(first, size), record.part(first, size))
        self.write(state, row.out, row.fail)
        self.store(state, state["target"])

    def _smoothed(self, later: GridViews, filtered: View, fail: Fail) -> View:
        """As `GridFilter.smoothed`."""
        arguments = {name: later[f"motion {name}"] for name in self.filter.motion_arguments or ()}
        self.move.plan(arguments, fail)
        news = news_from(partial(self.move.backward, mass=exp(filtered, LIFT)), later["log"], later["predicted"])
        whole = log_sum(log := fill(news, add, filtered, news))
        fail(negate(abs(whole) < ASTRAY))
        return fill(log, lambda x: x - whole, log)
