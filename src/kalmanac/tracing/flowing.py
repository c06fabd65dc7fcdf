"""A traced `Flow` inside a program, where its substeps are a loop that runs for as long as the row needs."""

import copy
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..compiler import jit
from ..compiler.derive import Tangent, jacobian_cost
from ..compiler.graph import BOOL, FLOAT, Node, Value, ancestors, call, is_zero, multiply, pack, select, total
from ..compiler.program import View
from ..compiler.random import Generator
from ..linalg.blocks import Block
from ..linalg.factors import Factors, apply
from ..linalg.looped import Looped, transposed
from ..linalg.workspace import Matrix, Workspace
from ..model.distribution import Randomness
from ..model.exponential import mix
from ..model.moments import FactoredMoments, MomentIntegrator, cross
from ..model.runge_kutta import Directions, Flow, RungeKuttaStep, Slopes, as_rows, as_seeds
from ..model.sample_path import PathIntegrator
from .evaluator import Evaluator
from .recorded import RecordedLoops
from .transition import LinearTransition

PATIENCE = "flow's patience"  # an argument that no function can ask for
_UNROLLED = 5  # states, past which a flow's matrices are left to loops
_JACOBIAN_BUDGET = 8  # times the length of the rates. Their tangents at every stage come to more


class TracedFlow(Flow):
    """What `Substep` read, at the program's own values."""

    dtype = object

    def __init__(self, ws: Workspace, bound: Evaluator, x: np.ndarray, arguments: dict[str, Value]) -> None:
        self.ws, self.bound, self.arguments = ws, bound, arguments
        self.space, self.start, self.dt = bound.traced.space, x, arguments["dt"]
        self.t, self.patience = arguments.get("t", 0.0), arguments.get(PATIENCE, 1.0)
        self._rates, columns, weights, self._switches, traits = bound.traced.arrays
        self.noise = Factors(None if columns is None else self._at(columns, x, 0.0)[0], self._at(weights, x, 0.0)[0])
        self.linear, self.longest_share = self._at(traits, x, 0.0)[0]

    def _at(self, array: np.ndarray, x: np.ndarray, elapsed: Value, seeds: Sequence[Tangent] = ()) -> Any:
        values, tangents = self.bound.evaluate(array.ravel().tolist(), x, self.arguments, [elapsed], seeds)
        return np.array(values, object).reshape(array.shape), tangents

    def rates(self, z: np.ndarray, elapsed: Value) -> np.ndarray:
        return as_rows(z, *self._at(self._rates, z[0], elapsed, as_seeds(z)))

    def switches(self, x: np.ndarray, elapsed: Value) -> list[Value]:
        return self._at(self._switches, x, elapsed)[0].tolist()

    def slopes_at(self, places: list[tuple[np.ndarray, Value]]) -> list[Slopes]:
        """Where it pays, the Jacobians are found side by side in SIMD lanes, so that they are compiled only once."""
        if not self._has_cheap_jacobian():
            return super().slopes_at(places)
        program, width, slopes = self.bound.program, jit.most_lanes(), list[Slopes]()
        packed = lambda values: pack([*map(program.graph.operand, values)])
        for first in range(0, len(places), width):
            some = places[first : first + width]
            states, times = zip(*some, *some[-1:] * (width - len(some)), strict=True)
            _, jacobian = self.linearized(np.array([*map(packed, zip(*states, strict=True))]), packed(times))
            wide = {x.index: x for x in jacobian.flat if type(x) is Node and x.width > 1}
            kept = {index: program.scratch(width) for index in wide}
            for index, x in wide.items():
                kept[index].store(x, width)
            slopes += [_LaneJacobian(jacobian, kept, lane) for lane in range(len(some))]
        return slopes

    def _has_cheap_jacobian(self) -> bool:
        """Whether it is plain arithmetic, short to write out, and no slower to apply than the rates' own tangents."""
        program, nodes = self.bound.program, ancestors(self._rates)
        if program.lanes > 1 or program.is_portable or any(node.kind not in (FLOAT, BOOL) for node in nodes):
            return False
        is_short = jacobian_cost(nodes, list(self.bound.traced.state)) <= _JACOBIAN_BUDGET * len(nodes)
        return is_short and self._drives.sum() <= 2 * len(nodes)

    def responses(self, ws: Workspace, step: RungeKuttaStep, pushes: np.ndarray) -> Matrix:
        """In a `Looped` workspace each is a loop over SIMD values. Written out, they take seconds to compile."""
        n, transposes = self.space.dims, [each.transpose for each in step.slopes if isinstance(each, _LaneJacobian)]
        if not transposes or self.space.size != n:
            if isinstance(ws, Looped):
                return self._looped_forwards(ws, step, Directions.of(n, pushes))
            return super().responses(ws, step, pushes)
        if not isinstance(ws, Looped):
            return ws.given(step.respond_backwards(transposes, np.eye(n), pushes))
        units, found = ws.given(np.eye(n)), ws.empty(n + 2 * len(pushes), n)
        for left in ws.program.loop(0, n, ws.chunk):
            ends = np.array([[units.load((i, left), ws.chunk) for i in range(n)]], object)
            for j, (effects,) in enumerate(step.respond_backwards(transposes, ends, pushes)):
                found.store((j, left), effects, ws.chunk)
        return found

    def _looped_forwards(self, ws: Looped, step: RungeKuttaStep, directions: Directions) -> Matrix:
        (count, n), chunk = directions.start.shape, ws.chunk
        tables, found = [ws.given(part.T) for part in directions], ws.empty(ws.padded(count), n)
        for top in ws.program.loop(0, count, chunk):
            some = [
                [0.0 if all(map(is_zero, part[:, i])) else table.load((i, top), chunk) for i in range(n)]
                for part, table in zip(directions, tables, strict=True)
            ]
            (errors,) = step.respond(Directions(*np.array(some, object)[:, None]))
            rows = ws.empty(ws.padded(n), chunk)
            for i, error in enumerate(errors):
                rows.store((i, 0), error, chunk)
            for left in range(0, n, chunk):
                for j, column in enumerate(transposed([rows.load((left + i, 0), chunk) for i in range(chunk)])):
                    found.store((top + j, left), column, chunk)
        return found[:count]

    @cached_property
    def _drives(self) -> np.ndarray:
        """Whether each error component enters the rate of each other."""
        sources = self.space.sources()
        read = [self.bound.traced.coordinates_read(self._rates[span]) for span in sources]
        drives = np.array([[not each.isdisjoint(span) for each in read] for span in sources])
        return drives | np.array([[len(a) > 1 and a == b for a in sources] for b in sources])

    def noise_depth(self) -> int:
        drives, depth = self._drives, 0
        reached = self.is_noisy()
        while (reached @ drives & ~reached).any():
            reached, depth = reached | reached @ drives, depth + 1
        return depth

    def patterns(self) -> dict[str, np.ndarray]:
        """The entries of the moments' matrices that can vary, however many substeps it takes."""
        drives, n = self._drives, self.space.dims
        columns = np.eye(n) if self.noise.columns is None else self.noise.columns
        shared = np.array([[not is_zero(x) for x in column] for column in columns])
        together = _closure(drives | drives.T | shared | shared.T)
        cov, below = (together | np.eye(n, dtype=bool)) & np.tri(n, dtype=bool), np.tri(n, k=-1, dtype=bool)
        return {"excess": _closure(drives), "columns": together & below, "cov": cov, "together": together}


@dataclass
class _LaneJacobian:
    """One lane of a Jacobian, whose wide entries are `kept` in memory. A load is quicker than a shuffle."""

    columns: np.ndarray
    kept: dict[int, View]
    lane: int

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return self._times(rows, self.columns.T)

    def transpose(self, rows: np.ndarray) -> np.ndarray:
        return self._times(rows, self.columns)

    def _times(self, rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        loaded = {index: view[self.lane] for index, view in self.kept.items()}
        lines = [[loaded.get(x.index, x) if type(x) is Node else x for x in line] for line in matrix]
        return np.array([[total(map(multiply, row, line)) for line in lines] for row in rows], object)


def _closure(links: np.ndarray) -> np.ndarray:
    for _ in range(len(links).bit_length()):
        links = links | links @ links
    return links


class FlowMoments:
    """The moments of one row from x, written into the program."""

    def __init__(
        self, ws: Workspace, bound: Evaluator, x: np.ndarray, arguments: dict[str, Value], mean_only: bool = False
    ):
        # A workspace of its own, because a flow's weights are finite even while the belief's are not.
        self.ws = Looped(ws.program, ws.chunk) if isinstance(ws, Looped) else Workspace()
        flow = TracedFlow(self.ws, bound, x, arguments)
        self.start, self.program, self.block = x, bound.program, bound.program.blocks[-1]
        self.patterns = flow.patterns()
        loops = RecordedLoops(bound.program, self.patterns)
        self.integrator: MomentIntegrator | FactoredMoments | None = None
        if flow.linear and not bound.program.is_portable:
            self._solve(flow, loops, mean_only)
        else:
            self.integrator = cross(flow, loops, self.ws, mean_only)
            self.mean = self.integrator.x.value
            self.excess = None if mean_only else self.integrator.excess.value

    def _solve(self, flow: TracedFlow, loops: RecordedLoops, mean_only: bool) -> None:
        """A noise that is all but singular is found again by the integrator, which never forms its covariance."""
        program, n = loops.program, flow.space.dims
        exact = LinearTransition(program, flow, self.patterns["together"], mean_only)
        self.mean, self.excess = exact.mean + select(flow.dt >= 0, 0.0, math.nan), exact.excess
        found = np.where(self.patterns["columns"], exact.noise.columns, np.eye(n))
        columns = loops.hold(self.ws.zeros(n, n) if self.ws.looped else found, "columns")
        weights = loops.hold(exact.noise.weights)
        if self.ws.looped:
            columns.value = self.ws.given(found)
        for _ in loops.seldom(exact.doubtful) if exact.doubtful is not False else ():
            ws = self.ws if self.ws.looped or program.lanes > 1 else loops.dense_workspace(n) or self.ws
            careful = FactoredMoments(TracedFlow(ws, flow.bound, flow.start, flow.arguments), loops, ws)
            careful.cross()
            columns.value = careful.columns.value if ws is self.ws else ws.values(careful.columns.value)
            weights.value = ws.values(careful.weights.value)
        self.exact_noise = Factors(columns.value, weights.value)

    def serves(self, x: np.ndarray) -> bool:
        """Whether these are the moments from x, and the code that is being written can see them."""
        return all(map(operator.is_, self.start, x)) and any(block is self.block for block in self.program.blocks)

    def jacobian(self) -> Matrix:
        """By columns. One that is in memory stays there, unless it has zeros to offer."""
        ws, varying = self.ws, self.patterns["excess"]
        if isinstance(self.excess, Block) and varying.all():
            return mix(ws, (1.0, self.excess), (1.0, ws.given(np.eye(len(varying)))))
        return np.where(varying, ws.values(self.excess), 0.0) + np.eye(len(varying))

    def noise(self) -> Factors:
        """A triangle, which may take a factoring each time that it is asked for."""
        columns, weights = self.integrator.noise_factors() if self.integrator else self.exact_noise
        return Factors(columns, self.ws.values(weights))

    def covariance(self) -> Matrix | None:
        """The lower half of the noise, if it was found in that form."""
        return self.integrator.cov.value if isinstance(self.integrator, MomentIntegrator) else None


def draw_across(bound: Evaluator, x: np.ndarray, arguments: dict[str, Value], random: Randomness) -> np.ndarray:
    """Where one sample path of a flow takes x over a row."""
    space, p = bound.traced.space, bound.program
    ws = Looped(p, jit.lane_count()) if space.dims > _UNROLLED and p.lanes == 1 else Workspace()
    flow = TracedFlow(ws, bound, x, arguments)
    if flow.linear:  # whose Gaussian is exact
        end = FlowMoments(ws, bound, x, arguments)
        columns, weights = end.noise()
        shocks = [call("sqrt", weight) * random.normal() for weight in weights]
        return space.plus(end.mean, apply(ws, columns, shocks))
    assert isinstance(random, Generator)
    inside = copy.copy(random)  # the same streams, but a spare number must not enter the loop or leave it
    inside.spare = None
    path = PathIntegrator(flow, RecordedLoops(p), inside)
    path.cross()
    return path.x.value
