"""Cross a row of a `Flow` in substeps, on numbers or in a program: for its moments, or along one sample path.

A substep drifts without noise from one of four Gauss-Legendre nodes to the next, and takes on a share of its noise at
each. The moments add that share's covariance, and a path adds a draw from it. Nothing else sets the two apart.
Where the equation is stiff, the substep of `stiff` takes over, under the same control of its length.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ..compiler.graph import Value, both, call, divide, either, is_zero, maximum, minimum, negate, select, total
from ..linalg.combine import combine
from ..linalg.factors import Factors, apply, product
from ..linalg.workspace import Matrix, Product, Workspace
from .distribution import Randomness, against
from .loops import Loops
from .runge_kutta import Flow, irregular, pick, sum_of_squares
from .stiff import Handover, StiffStep

MOST_SUBSTEPS = 1_000_000
_FAIR_TRIAL = 30_000  # substeps, before a row is given up for their slow progress
_SLACK = 1.25  # a substep may be this much longer than is asked
_FIXED_SLACK = 24  # and this much where their number is fixed, which leaves errors of about 1e-4
_SLIVER = 8  # halvings after which a linear flow's substep is exact to rounding
_NODES = [0.0, 0.06943184420297371, 0.33000947820757187, 0.6699905217924281, 0.9305681557970263, 1.0]
_SHARES = [0.17392742256872692, 0.3260725774312731, 0.3260725774312731, 0.17392742256872692, 0.0]
# Tolerances are for a fourth-order step in one piece. A substep, of fifth order in five, errs thousands of times less.
_TOLERANCE = 1e-7  # of the distance travelled
_PATH_TOLERANCE = 1e-4  # the same for a path with noise
_NOISE_TOLERANCE = 1e-3  # of how far that noise moves the path
_BEND_TOLERANCE = 0.2  # the share of that move which may be other than linear in the noise
# A stiff substep is extrapolated from so many crossings, and is judged by the result of one fewer.
_LEVELS, _NOISY_LEVELS = 6, 3
_STIFF_TOLERANCE = 1e-8  # of the distance travelled
_STIFF_MOMENT_TOLERANCE = 1e-6  # of the Jacobian and the variances
_STIFF_BEND_TOLERANCE = 0.01  # of a path's noise in a row, for the drift that the noise gives it through a bend
_STIFF_COST, _STIFF_PATH_COST = 16.0, 64.0  # in explicit substeps

Stepwise = Callable[[Value, Value], Value]  # of the time elapsed in the row, and a step's length


class SubstepRule(NamedTuple):
    """One kind of substep."""

    longest: Stepwise  # tries a step, and returns the length at which it would be accurate
    take: Stepwise  # takes the step that was just tried
    cost: float = 1.0


class Integrator:
    """Substeps composed, up to the state `x`. It ends as NaN if the row could not be crossed accurately."""

    def __init__(self, flow: Flow, loops: Loops, start: np.ndarray) -> None:
        self.flow, self.loops = flow, loops
        self.x = loops.hold(start)

    def longest(self, elapsed: Value, h: Value) -> Value:
        """The length at which the next substep is accurate, as judged by trying this one."""
        raise NotImplementedError

    def substep(self, elapsed: Value, h: Value) -> None:
        raise NotImplementedError

    def fits(self, elapsed: Value, h: Value) -> Value:
        """Whether a substep whose length is not a matter of choice is accurate enough."""
        return h <= _FIXED_SLACK * self.longest(elapsed, h)

    def stiff_stepper(self, ws: Workspace) -> SubstepRule:
        raise NotImplementedError

    def cross(self) -> None:
        """To the end of the row, in as many substeps as it needs."""
        self._finish(self._subdivide(0.0, self.flow.dt, SubstepRule(self.longest, self.substep), self._if_stiff()))

    def _if_stiff(self) -> SubstepRule | None:
        """There is none for a batch, which has no Jacobians."""
        x = self.x.value
        is_plain = x.ndim == 1 and len(x) == self.flow.space.dims
        ws = self.loops.dense_workspace(len(x), compact=True) if is_plain else None
        return None if ws is None else self.stiff_stepper(ws)

    def _subdivide(self, begin: Value, span: Value, explicit: SubstepRule, stiff: SubstepRule | None = None) -> Value:
        """The step-size control: try a step, and take it unless it proves too long. Returns whether it got across."""
        loops = self.loops
        left, length = loops.hold(span + 0.0), loops.hold(span + 0.0)
        done, work = loops.hold(0.0), loops.hold(0.0)
        handover = stiff and Handover(loops, stiff.cost)

        def attempt(stepper: SubstepRule) -> None:
            h = minimum(length.value, left.value)
            length.value = wanted = stepper.longest(begin + done.value, h)
            for _ in loops.when(h <= _SLACK * wanted):
                stepper.take(begin + done.value, h)
                left.value = select(h < left.value, span - (done.value + h), 0.0)
                done.value = done.value + h
            work.value = work.value + stepper.cost

        for k in loops.repeat(MOST_SUBSTEPS, lambda: both(left.value > 0, work.value < MOST_SUBSTEPS)):
            if stiff and handover:
                is_stiff = handover.is_stiff
                for _ in loops.when(negate(is_stiff)):
                    attempt(explicit)
                for _ in loops.seldom(is_stiff):
                    attempt(stiff)
                length.value = handover.next_length(work.value, length.value, left.value)
            else:
                attempt(explicit)
            hopeless = both(k > _FAIR_TRIAL, k * span > 100.0 * MOST_SUBSTEPS * done.value)
            if handover:  # whose substeps may grow for as long as the row lasts
                hopeless = both(hopeless, negate(handover.is_stiff))
            left.value = select(either(hopeless, self._is_lost()), math.nan, left.value)
        return both(left.value <= 0, span >= 0)

    def cross_in(self, steps: int) -> None:
        """The same with no loop that depends on the data."""
        h, accurate = self.flow.dt * (1 / steps), True
        for k in range(steps):
            accurate = both(accurate, self.fits(k * h, h))
            self.substep(k * h, h)
        self._finish(accurate)

    def _pieces(self, elapsed: Value, h: Value) -> Iterator[tuple[Value, Value, Value]]:
        """When each piece of a substep begins, its length, and the time's worth of noise that comes at its end."""
        for k in self.loops.repeat(len(_SHARES)):
            begin, end, share = (pick(table, k) for table in (_NODES[:-1], _NODES[1:], _SHARES))
            yield elapsed + begin * h, (end - begin) * h, share * h

    def _moved(self, x: np.ndarray, change: np.ndarray) -> np.ndarray:
        y = x + change
        for _, manifold, coordinates, _ in self.flow.space.fields:
            y[coordinates] = y[coordinates] if manifold.flat else manifold.canonical(y[coordinates])
        return y

    def _is_lost(self) -> Value:
        first = self.x.value[0]
        return np.isnan(first).any() if isinstance(first, np.ndarray) else first != first

    def _finish(self, sound: Value) -> None:
        spoil = select(sound, 0.0, math.nan)  # compiled code reports the row at which a motion turns non-finite
        self.x.value = self.x.value + spoil


class MomentIntegrator(Integrator):
    """The noiseless path `x`, and along it the Jacobian's `excess` over the identity and a triangle of noise.

    Beside the identity, the effect of a short substep would be lost to rounding. With `mean_only`, only `x` is kept up.
    """

    def __init__(self, flow: Flow, loops: Loops, ws: Workspace, mean_only: bool = False) -> None:
        n = flow.space.dims
        super().__init__(flow, loops, np.zeros(n) if flow.linear else flow.start)
        self.ws, self.mean_only = ws, mean_only and not flow.linear
        if not self.mean_only:
            self.excess = loops.hold(ws.zeros(n, n), "excess")
            self.columns = loops.hold(ws.identity(n), "columns")
            self.weights = loops.hold(ws.zeros(n))

    def longest(self, elapsed: Value, h: Value) -> Value:
        """By the error of the mean, and of one departure from it, since a mean at rest says nothing of the slopes."""
        flow, x = self.flow, self.x.value
        departure = irregular(len(x))
        trial = flow.trial([x, departure], elapsed, h)
        allowed = _TOLERANCE * trial.distance + np.array([_rounding(x), 1e-10 * departure])
        return flow.longest(x, elapsed, h, (trial.error / allowed)[int(flow.linear) :], trial.jumps)

    def substep(self, elapsed: Value, h: Value) -> None:
        flow, ws, space = self.flow, self.ws, self.flow.space
        for begin, length, share in self._pieces(elapsed, h):
            x = self.x.value
            if self.mean_only:
                self.x.value = self._moved(x, flow.step([x], begin, length)[0])
                continue
            change, tangents = flow.slopes(x, begin, length)
            self.x.value = y = self._moved(x, change)
            carried = space.jacobian(y, list(space.seeds(x)), space.dims) - np.eye(space.dims)
            columns = np.eye(space.dims) if flow.noise.columns is None else flow.noise.columns
            noise = Factors(ws.given(columns), ws.given(flow.noise.weights * share))
            self._follow(ws.given(carried + space.jacobian(y, tangents, space.dims)), noise)

    def stiff_stepper(self, ws: Workspace) -> SubstepRule:
        tried: list[StiffStep] = []

        def adopted(matrix: Matrix) -> Matrix:
            return self.ws.copy(matrix) if self.ws.looped and ws.looped else self.ws.given(ws.values(matrix))

        def longest(elapsed: Value, h: Value) -> Value:
            x = self.x.value
            tried[:] = [step := StiffStep(self.flow, ws, self.loops, x, elapsed, h, _LEVELS, not self.mean_only)]
            errors = [*step.mean_error(_STIFF_TOLERANCE), *step.moment_errors(_STIFF_MOMENT_TOLERANCE)]
            return self.flow.longest(x, elapsed, h, np.array(errors), False)

        def take(elapsed: Value, h: Value) -> None:
            (step,) = tried
            self.x.value = self._moved(self.x.value, step.change.value)
            if step.excess:
                self._follow(adopted(step.excess.value), Factors(*map(adopted, step.noise_factors())))

        return SubstepRule(longest, take, _STIFF_COST)

    def _follow(self, excess: Matrix, noise: Factors) -> None:
        """Go on by a step with this excess and this noise."""
        ws, n, before, columns = self.ws, self.flow.space.dims, self.excess.value, self.columns.value
        moved = product(ws, excess, columns)
        after = ws.multiply(Product(lambda j, k: before[j, k], excess, n, lambda *_: (0, n)))
        for j in ws.span(n):
            moved[j, :] += columns[j, :]
            after[j, :] += before[j, :] + excess[j, :]
        joint = combine(ws, noise, Factors(moved, self.weights.value), ws.underflow)
        self.excess.value = after
        self.columns.value, self.weights.value = joint

    def cross(self) -> None:
        if not self.flow.linear:
            return super().cross()
        dt = self.flow.dt
        left, length = self.loops.hold(dt + 0.0), self.loops.hold(dt + 0.0)
        for _ in self.loops.repeat(60, lambda: left.value > 0):
            longest = self.longest(0.0, length.value)
            fits = length.value <= _SLACK * longest
            left.value, length.value = select(fits, 0.0, dt), select(fits, length.value, longest)
        # A whole power of two, so that the doubled sliver ends just at the end of the row.
        count = call("ceil", call("log", select(dt > 0, dt / length.value, 1.0)) / math.log(2)) + _SLIVER
        self._double_up(count, 400)
        self._finish(both(left.value <= 0, dt >= 0))

    def cross_in(self, steps: int) -> None:
        if not self.flow.linear:
            return super().cross_in(steps)
        doublings = 48 if self.flow.space.dims <= 3 else 24
        sliver = self.flow.dt * 0.5**doublings
        accurate = sliver <= self.longest(0.0, sliver)
        self._double_up(doublings, doublings)
        self._finish(accurate)

    def _double_up(self, count: Value, most: int) -> None:
        """A linear flow needs one sliver of the row, from the origin, which then follows itself."""
        ws, start, left = self.ws, self.flow.start, self.loops.hold(count + 0.0)
        self.substep(0.0, self.flow.dt * call("pow", 0.5, count))
        for _ in self.loops.repeat(most, lambda: left.value > 0):
            self.x.value = 2 * self.x.value + apply(ws, self.excess.value, self.x.value)
            self._follow(self.excess.value, Factors(self.columns.value, self.weights.value))
            left.value = left.value - 1
        self.x.value = start + apply(ws, self.excess.value, start) + self.x.value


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
        offset = self._shock(pattern, max(_SHARES) * h)
        starts = x, space.plus(x, offset), space.plus(x, -0.7 * offset)  # unevenly, or an odd bend would cancel
        trials = [flow.trial([start], elapsed, h) for start in starts]
        end, *others = (self._moved(start, trial.change[0]) for start, trial in zip(starts, trials, strict=True))
        ahead, behind = (space.minus(other, end) for other in others)
        self.reach = reach = abs(offset) + abs(ahead) + abs(behind)
        rounding = self._size(_rounding(x) + _rounding(end))
        self.distance = self._size(total(trial.distance[0] for trial in trials) / 3)
        allowed = _PATH_TOLERANCE * self.distance + _NOISE_TOLERANCE * reach + rounding
        excess = self._size(total(trial.error[0] for trial in trials) / 3) / allowed
        bend = (ahead + behind / 0.7) / (_BEND_TOLERANCE * (reach + usual) + rounding)
        return flow.longest(x, elapsed, h, excess, trials[0].jumps), sum_of_squares(bend * bend, x)

    def longest(self, elapsed: Value, h: Value) -> Value:
        longest, bend = self._try(elapsed, h, self.travelled.value * select(elapsed > 0, divide(h, elapsed), 0.0))
        straight = h * divide(1.0, call("sqrt", call("sqrt", call("sqrt", bend))))
        return self._for_all(minimum(longest, maximum(straight, 0.1 * self.flow.dt / MOST_SUBSTEPS)))

    def fits(self, elapsed: Value, h: Value) -> Value:
        """With no past to say what is usual, only the bend of components that have noise of their own is judged."""
        own = self._shock(irregular(len(self.sources)), 1.0)
        longest, bend = self._try(elapsed, h, np.array([math.inf if is_zero(x) else 0.0 for x in own]))
        return both(h <= _FIXED_SLACK * (_TOLERANCE / _PATH_TOLERANCE) ** 0.25 * longest, bend <= 2**4)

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
                self.x.value = self._moved(self.x.value, flow.step([self.x.value], begin, length)[0])
            if not is_zero(share):
                normals = np.array([self.random.normal() for _ in self.sources])
                self.x.value = flow.space.plus(self.x.value, self._shock(normals, share))

    def stiff_stepper(self, ws: Workspace) -> SubstepRule:
        """With noise, a draw from the substep's Gaussian, which is short enough that the drift is linear over it."""
        flow, levels = self.flow, _NOISY_LEVELS if self.sources else _LEVELS
        tried: list[tuple[StiffStep, np.ndarray]] = []

        def longest(elapsed: Value, h: Value) -> Value:
            x = self.x.value
            step = StiffStep(flow, ws, self.loops, x, elapsed, h, levels, moments=bool(self.sources))
            if not self.sources:
                tried[:] = [(step, np.zeros(0))]
                return self._for_all(flow.longest(x, elapsed, h, step.mean_error(_STIFF_TOLERANCE), False))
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
            self.x.value = self._moved(self.x.value, change)

        return SubstepRule(longest, take, _STIFF_COST if self.sources else _STIFF_PATH_COST)

    def _drift(
        self, begin: Value, span: Value, tolerance: float, allowance: Value, stiff: SubstepRule | None = None
    ) -> None:
        """Go on without noise, erring by a share of the distance and an allowance for each component."""
        flow = self.flow
        changes: list[np.ndarray] = []  # of the last trial

        def longest(elapsed: Value, h: Value) -> Value:
            x = self.x.value
            trial = flow.trial([x], elapsed, h)
            changes[:] = trial.change
            allowed = self._size(tolerance * trial.distance[0] + _rounding(x)) + allowance
            wanted = flow.longest(x, elapsed, h, self._size(trial.error[0]) / allowed, trial.jumps)
            return self._for_all(wanted)

        def take(elapsed: Value, h: Value) -> None:
            self.x.value = self._moved(self.x.value, changes[0])

        self._finish(self._subdivide(begin, span, SubstepRule(longest, take), stiff))

    def cross(self) -> None:
        if self.sources:
            super().cross()
        else:
            self._drift(0.0, self.flow.dt, 10 * _TOLERANCE, 0.0, self._if_stiff())

    def cross_in(self, steps: int) -> None:
        self.adapts = False
        super().cross_in(steps)


def _rounding(x: np.ndarray) -> np.ndarray:
    return 1e-13 * abs(x) + 1e-290
