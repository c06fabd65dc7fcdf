"""Follow one sample path of a `Flow` across a row, in split substeps that draw their noise at each node.

A substep's length is chosen first, since rejecting it afterwards would thin the tails.
"""

from __future__ import annotations

import copy
import math

import numpy as np

from ..compiler.graph import Value, both, call, divide, is_zero, maximum, minimum, select, total
from ..linalg.workspace import Workspace
from .distribution import Randomness, against
from .integrator import (
    FIXED_SLACK,
    LEVELS,
    MOST_SUBSTEPS,
    SHARES,
    STIFF_COST,
    STIFF_TOLERANCE,
    TOLERANCE,
    Integrator,
    SubstepRule,
    rounding,
)
from .loops import Loops
from .runge_kutta import Flow, RungeKuttaStep, irregular, sum_of_squares
from .stiff import StiffStep

_PATH_TOLERANCE = 1e-4  # of the distance travelled, for a path with noise
_NOISE_TOLERANCE = 1e-3  # of how far that noise moves the path
_BEND_TOLERANCE = 0.2  # the share of that move which may be other than linear in the noise
_NOISY_LEVELS = 3  # crossings of a stiff substep with noise
_STIFF_BEND_TOLERANCE = 0.01  # of a path's noise in a row, for the drift that the noise gives it through a bend
_STIFF_PATH_COST = 64.0  # in explicit substeps


class PathIntegrator(Integrator):
    """One sample path, or on numbers a batch of them that step together.

    A substep's length is settled before its noise is drawn, by trying it from points that lie as far off as noise would
    put them. To reject a substep for the noise that it happened to get would thin the tails. The drift between two
    draws has no such fault, and is subdivided further wherever a draw has landed on steep ground.
    """

    def __init__(self, flow: Flow, loops: Loops, random: Randomness) -> None:
        super().__init__(flow, loops, flow.start)
        self.random = random
        self.stiff_random = copy.copy(random)  # the same streams, but a spare number must not pass between branches
        self.sources = [j for j, weight in enumerate(flow.noise.weights) if not is_zero(weight)]
        self.stds: np.ndarray = np.array([call("sqrt", flow.noise.weights[j]) for j in self.sources], flow.dtype)
        self.adapts = True
        if self.sources:
            self.travelled = loops.hold(np.zeros((flow.space.dims, *flow.start.shape[1:])))

    def _shock(self, normals: np.ndarray, time: Value) -> np.ndarray:
        """The step that so much time's worth of noise makes, given a standard normal number for each source."""
        flow = self.flow
        shocks = against(self.stds, normals) * normals * call("sqrt", time)
        if flow.noise.columns is not None:
            return flow.noise.columns[self.sources].T @ shocks
        step: np.ndarray = np.full((flow.space.dims, *normals.shape[1:]), 0.0, flow.dtype)
        step[self.sources] = shocks
        return step

    def _size(self, coordinates: np.ndarray) -> np.ndarray:
        """Magnitudes of coordinates, as magnitudes of errors."""
        space = self.flow.space
        if space.size == space.dims:
            return coordinates
        return np.array([total(coordinates[i] for i in span) for span in space.sources()])

    def _try(self, elapsed: Value, h: Value, usual: np.ndarray) -> tuple[Value, Value]:
        """The length that the drift allows a substep, and its bend over the noise as a share of what is allowed.

        `usual` is how far each component is wont to go in such a time. A bend that is small beside that does no harm,
        and a rate such as v² is all bend at v = 0, however short the substep.
        """
        flow, space, x = self.flow, self.flow.space, self.x.value
        pattern = np.multiply.outer(1 + irregular(len(self.sources)) / 2, np.ones(x.shape[1:]))
        offset = self._shock(pattern, max(SHARES) * h)
        starts = x, space.plus(x, offset), space.plus(x, -0.7 * offset)  # unevenly, or an odd bend would cancel
        steps = [RungeKuttaStep(flow, start, elapsed, h, is_trial=True) for start in starts]
        trials = [step.trial() for step in steps]
        end, *others = (flow.moved(step.x, step.change) for step in steps)
        ahead, behind = (space.minus(other, end) for other in others)
        self.reach = reach = abs(offset) + abs(ahead) + abs(behind)
        floor = self._size(rounding(x) + rounding(end))
        self.distance = self._size(total(trial.distance for trial in trials) / 3)
        allowed = _PATH_TOLERANCE * self.distance + _NOISE_TOLERANCE * reach + floor
        excess = self._size(total(trial.error for trial in trials) / 3) / allowed
        bend = (ahead + behind / 0.7) / (_BEND_TOLERANCE * (reach + usual) + floor)
        return flow.longest(x, elapsed, h, excess, steps[0].jumps()), sum_of_squares(bend * bend, x)

    def longest(self, elapsed: Value, h: Value) -> Value:
        longest, bend = self._try(elapsed, h, self.travelled.value * select(elapsed > 0, divide(h, elapsed), 0.0))
        straight = h * divide(1.0, call("sqrt", call("sqrt", call("sqrt", bend))))
        return self._for_all(minimum(longest, maximum(straight, 0.1 * self.flow.dt / MOST_SUBSTEPS)))

    def fits(self, elapsed: Value, h: Value) -> Value:
        """With no past to say what is usual, only the bend of components that have noise of their own is judged."""
        own = self._shock(irregular(len(self.sources)), 1.0)
        longest, bend = self._try(elapsed, h, np.array([math.inf if is_zero(x) else 0.0 for x in own]))
        return both(h <= FIXED_SLACK * (TOLERANCE / _PATH_TOLERANCE) ** 0.25 * longest, bend <= 2**4)

    def _for_all(self, longest: Value) -> Value:
        """The length that suits the whole batch, if there is one."""
        return minimum(longest.min() if self.x.value.ndim > 1 else longest, self.flow.longest_share * self.flow.dt)

    def substep(self, elapsed: Value, h: Value) -> None:
        flow = self.flow
        self.travelled.value = self.travelled.value + self.distance
        for begin, length, share in self._pieces(elapsed, h):
            if self.adapts:
                self._drift(begin, length, _PATH_TOLERANCE, _NOISE_TOLERANCE * self.reach)
            else:
                self.x.value = flow.moved(self.x.value, RungeKuttaStep(flow, self.x.value, begin, length).change)
            if not is_zero(share):
                normals = np.array([self.random.normal() for _ in self.sources])
                self.x.value = flow.space.plus(self.x.value, self._shock(normals, share))

    def stiff_stepper(self, ws: Workspace) -> SubstepRule:
        """With noise, a draw from the substep's Gaussian, which is short enough that the drift is linear over it."""
        flow, levels = self.flow, _NOISY_LEVELS if self.sources else LEVELS
        tried: list[tuple[StiffStep, np.ndarray]] = []

        def longest(elapsed: Value, h: Value) -> Value:
            x = self.x.value
            step = StiffStep(flow, ws, self.loops, x, elapsed, h, levels, moments=bool(self.sources))
            if not self.sources:
                tried[:] = [(step, np.zeros(0))]
                return self._for_all(flow.longest(x, elapsed, h, step.mean_error(STIFF_TOLERANCE), False))
            assert step.excess
            columns, weights = map(ws.values, step.noise_factors())
            shocks = np.triu(columns.T) * np.array([call("sqrt", weight) for weight in weights])
            tried[:] = [(step, shocks)]
            reach, offset = abs(shocks).sum(axis=1), shocks @ irregular(len(x)) / 1.5
            middle, ahead, behind = (flow.rate(x + step.change.value + k * offset, elapsed + h) for k in (0, 1, -0.7))
            bend = levels * step.respond(ahead - middle + (behind - middle) / 0.7)
            # A slow state adds up what each substep misses. A fast one forgets it.
            forgotten = np.array([minimum(step.excess.value[i, i] ** 4, 1.0) for i in range(len(x))])
            allowed = reach * (forgotten + call("sqrt", divide(h, flow.dt))) + step.distance.value
            errors = [
                *step.mean_error(_PATH_TOLERANCE, _NOISE_TOLERANCE * reach),
                *step.moment_errors(_STIFF_BEND_TOLERANCE),
                *bend / (_STIFF_BEND_TOLERANCE * allowed + step.rounding()),
            ]
            return self._for_all(flow.longest(x, elapsed, h, np.array(errors), False))

        def take(elapsed: Value, h: Value) -> None:
            ((step, shocks),) = tried
            change = step.change.value
            if self.sources:
                self.travelled.value = self.travelled.value + step.distance.value
                change = change + shocks @ np.array([self.stiff_random.normal() for _ in change])
            self.x.value = flow.moved(self.x.value, change)

        return SubstepRule(longest, take, STIFF_COST if self.sources else _STIFF_PATH_COST)

    def _drift(
        self, begin: Value, span: Value, tolerance: float, allowance: Value, stiff: SubstepRule | None = None
    ) -> None:
        """Go on without noise, erring by a share of the distance and an allowance for each component."""
        flow = self.flow
        changes: list[np.ndarray] = []  # of the last trial

        def longest(elapsed: Value, h: Value) -> Value:
            x = self.x.value
            step = RungeKuttaStep(flow, x, elapsed, h, is_trial=True)
            trial = step.trial()
            changes[:] = [step.change]
            allowed = self._size(tolerance * trial.distance + rounding(x)) + allowance
            wanted = flow.longest(x, elapsed, h, self._size(trial.error) / allowed, step.jumps())
            return self._for_all(wanted)

        def take(elapsed: Value, h: Value) -> None:
            self.x.value = flow.moved(self.x.value, changes[0])

        self._finish(self._subdivide(begin, span, SubstepRule(longest, take), stiff))

    def cross(self) -> None:
        if self.sources:
            super().cross()
        else:
            self._drift(0.0, self.flow.dt, 10 * TOLERANCE, 0.0, self._if_stiff())

    def cross_in(self, steps: int) -> None:
        self.adapts = False
        super().cross_in(steps)
