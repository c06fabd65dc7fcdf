"""One row of a differential equation with white noise, and the Runge-Kutta step that every integrator takes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial, reduce
from typing import NamedTuple

import numpy as np

from ..compiler.derive import Tangent
from ..compiler.graph import Value, call, divide, either, is_zero, maximum, minimum, select, total
from ..linalg.factors import Factors
from ..linalg.workspace import Matrix, Workspace
from .space import Space

# Dormand and Prince's pair. The last stage is at the fifth-order result, and serves only its error.
_STAGES = (
    (),
    (1 / 5,),
    (3 / 40, 9 / 40),
    (44 / 45, -56 / 15, 32 / 9),
    (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
    (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
    (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
)
_ERROR = (71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)
_EPSILON = 2.0**-52


Slopes = Callable[[np.ndarray], np.ndarray]  # from rows of small departures, at some place and time, to their rates


class RungeKuttaStep:
    """A noiseless step of length h from x. With `is_trial` it has the last stage, and can be judged."""

    def __init__(self, flow: Flow, x: np.ndarray, elapsed: Value, h: Value, is_trial: bool = False) -> None:
        self.flow, self.h = flow, h
        self.x: np.ndarray = np.array(x, flow.dtype)
        self.places: list[tuple[np.ndarray, Value]] = []
        self.rates: list[np.ndarray] = []
        for shares in _STAGES[: 6 + is_trial]:
            self.places.append((_advanced(self.x, shares, self.rates, h), elapsed + sum(shares) * h))
            self.rates.append(flow.rate(*self.places[-1]))
        self.change = _mix(_STAGES[6], self.rates[:6]) * h

    @cached_property
    def slopes(self) -> list[Slopes]:
        return self.flow.slopes_at(self.places)

    def trial(self) -> Trial:
        return _judged(self.rates, self.h)

    def departure_trial(self, departure: np.ndarray) -> Trial:
        """The same for a small departure from the coordinates."""
        rates: list[np.ndarray] = []
        for shares, slopes in zip(_STAGES, self.slopes, strict=True):
            rates.append(slopes(_advanced(departure, shares, rates, self.h)[None])[0])
        return _judged(rates, self.h)

    def rounding(self) -> np.ndarray:
        """How far that of the state and the time may move the result. No shorter step makes it a smaller share."""
        (by_state,) = self.slopes[0]((abs(self.x) * irregular(len(self.x)))[None])
        return _EPSILON * (abs(by_state) * self.h + abs(self.rates[-1] - self.rates[0]) * abs(self.flow.t))

    def jumps(self) -> Value:
        """Whether the rate jumped on the way."""
        first, *rest = (self.flow.switches(*place) for place in self.places)
        return reduce(either, (a != b for later in rest for a, b in zip(first, later, strict=True)), False)

    def respond(self, directions: Directions) -> np.ndarray:
        """What each direction adds to the error at the end, beyond its own departure."""
        start, changes = self._in_coordinates(self.x, directions.start), list[np.ndarray]()
        for shares, (x, _), slopes in zip(_STAGES[:6], self.places, self.slopes, strict=False):
            push = self._in_coordinates(x, directions.level + (2 * sum(shares) - 1) * directions.rising)
            changes.append(slopes(_advanced(start, shares, changes, 1.0)) * self.h + push)
        space, y = self.flow.space, self.flow.moved(self.x, self.change)
        as_errors = lambda rows: space.jacobian(y, [dict(enumerate(each)) for each in rows.T], len(rows))
        return (as_errors(start) - directions.start) + as_errors(_mix(_STAGES[6], changes))

    def respond_backwards(self, transposes: Sequence[Slopes], ends: np.ndarray, pushes: np.ndarray) -> np.ndarray:
        """The same for `Directions.of` these pushes, in a flat space, by the adjoint of the stages.

        One pass serves every direction, and gives its effect on each row of `ends`, which weighs the components.
        """
        on_rates, on_places = list[np.ndarray](), list[np.ndarray]()  # from the last stage to the first
        for k in reversed(range(6)):
            shares = tuple(later[k] for later in _STAGES[5:k:-1])
            on_rates.append(_advanced(_STAGES[6][k] * ends, shares, on_places, self.h))
            on_places.append(transposes[k](on_rates[-1]))
        slants = tuple(2 * sum(shares) - 1 for shares in _STAGES[5::-1])
        level, rising = total(on_rates), _mix(slants, on_rates)
        return np.vstack([total(on_places).T * self.h, pushes @ level.T, pushes @ rising.T])

    def _in_coordinates(self, x: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """Rows of small errors at x."""
        columns = [total(errors[:, j] * slope for j, slope in seed.items()) for seed in self.flow.space.seeds(x)]
        return np.array([column + np.zeros(len(errors)) for column in columns], self.flow.dtype).T


class Trial(NamedTuple):
    """What is needed to judge a step's length."""

    error: np.ndarray  # of the fourth-order result, which is not the one kept
    distance: np.ndarray  # travelled, there and back counting alike


def _judged(rates: list[np.ndarray], h: Value) -> Trial:
    return Trial(abs(_mix(_ERROR, rates)) * h, (abs(rates[0]) + abs(rates[3]) + abs(rates[6])) * (h / 3))


class Directions(NamedTuple):
    """Small causes whose effects on a step are wanted, a row of error components for each."""

    start: np.ndarray  # a departure at its start
    level: np.ndarray  # a push that is spread evenly over it
    rising: np.ndarray  # a push whose rate goes evenly from minus to plus that

    @staticmethod
    def of(n: int, pushes: np.ndarray) -> Directions:
        """Each departure, then each push as a level one, and then as a rising one."""
        parts = [np.eye(n), pushes, pushes]
        alone = lambda kind: np.vstack([x if k == kind else np.zeros(x.shape) for k, x in enumerate(parts)])
        return Directions(*map(alone, range(3)))


class Flow:
    """dx = rates(x) dt + white noise, from `start` over `dt`.

    `noise` is per unit time: a triangle, or no columns if it is diagonal. A `linear` flow is affine in the state, and
    the same at every moment. Coordinates are the first axis of a state, and on numbers a second axis is a batch.
    """

    space: Space
    start: np.ndarray
    dt: Value
    t: Value = 0.0  # at the start, if the rates depend on it
    noise: Factors
    linear: bool
    dtype: type  # of its arrays: object, if they may hold symbols
    longest_share: Value = 1.0  # of the row, that one substep of a sample path may take
    patience: Value = 1.0  # the share of the most substeps, after which a row is given up

    def rates(self, z: np.ndarray, elapsed: Value) -> np.ndarray:
        """Of the coordinates, in row 0, and of the small departures from them in any further rows."""
        raise NotImplementedError

    def rate(self, x: np.ndarray, elapsed: Value) -> np.ndarray:
        return self.rates(np.array([x], self.dtype), elapsed)[0]

    def linearized(self, x: np.ndarray, elapsed: Value) -> tuple[np.ndarray, np.ndarray]:
        """The rate of the coordinates, and its Jacobian by columns."""
        rows = self.rates(np.array([x, *np.eye(len(x))], self.dtype), elapsed)
        return rows[0], rows[1:]

    def diffusion(self) -> np.ndarray | None:
        """The noise as a covariance, if there is any."""
        columns, weights = self.noise
        if all(map(is_zero, weights)):
            return None
        return np.diag(weights) + 0.0 if columns is None else (columns.T * weights) @ columns

    def sources(self) -> Factors:
        """The columns of the noise that have any weight."""
        columns, weights = self.noise
        noisy = [j for j, weight in enumerate(weights) if not is_zero(weight)]
        return Factors((np.eye(len(weights)) if columns is None else columns)[noisy], weights[noisy])

    def is_noisy(self) -> np.ndarray:
        """Whether each error component has noise of its own."""
        return np.array([not all(map(is_zero, shares)) for shares in self.sources().columns.T])

    def noise_depth(self) -> int:
        """At most how many integrations lie between a state and the nearest noise."""
        is_noisy = self.is_noisy()
        return int(np.count_nonzero(~is_noisy)) if is_noisy.any() else 0

    def moved(self, x: np.ndarray, change: np.ndarray) -> np.ndarray:
        y = x + change
        for _, manifold, coordinates, _ in self.space.fields:
            y[coordinates] = y[coordinates] if manifold.flat else manifold.canonical(y[coordinates])
        return y

    def switches(self, x: np.ndarray, elapsed: Value) -> list[Value]:
        """Values that change wherever the rate jumps with the state."""
        return []

    def slopes_at(self, places: list[tuple[np.ndarray, Value]]) -> list[Slopes]:
        """For each of some states and times."""
        rates = lambda x, elapsed, rows: self.rates(np.array([x, *rows], self.dtype), elapsed)[1:]
        return [partial(rates, *place) for place in places]

    def responses(self, ws: Workspace, step: RungeKuttaStep, pushes: np.ndarray) -> Matrix:
        """A row for each of `Directions.of` these pushes."""
        return ws.given(step.respond(Directions.of(self.space.dims, pushes)))

    def longest(self, x: np.ndarray, elapsed: Value, h: Value, excess: np.ndarray, jumps: Value) -> Value:
        """The length at which a step from x is accurate, if a trial of length h erred by `excess` times what it may."""
        worst = call("sqrt", call("sqrt", call("sqrt", sum_of_squares(excess, x))))
        longest = h * minimum(maximum(0.02, divide(1.0, worst)), 5.0)  # NaN counts as far too long
        least = 0.0 if self.linear else 1e-14 * elapsed + 1e-20 * self.dt
        if self.switches(x, elapsed):  # a state may chatter about a jump in its rate, which no length resolves
            rate = self.rate(x, elapsed)
            acceleration = self.rates(np.array([x, rate], self.dtype), elapsed)[1]
            span = minimum(self.dt, divide(1.0, call("sqrt", abs(acceleration).sum(axis=0))))
            least = select(jumps, maximum(least, span * 1e-3), least)
        return maximum(longest, least)


def as_seeds(z: np.ndarray) -> list[Tangent]:
    """The departures in the rows of z, as each coordinate's tangent."""
    return [dict(enumerate(z[1:, i])) for i in range(z.shape[1])] if len(z) > 1 else []


def as_rows(z: np.ndarray, rates: list[Value], tangents: list[Tangent]) -> np.ndarray:
    """Rates and their tangents, in the layout of z."""
    rows = np.empty_like(z)
    for i, (rate, tangent) in enumerate(zip(rates, tangents, strict=True)):
        for j, value in enumerate([rate, *(tangent.get(j, 0.0) for j in range(len(z) - 1))]):
            rows[j, i] = value
    return rows


def sum_of_squares(values: np.ndarray, x: np.ndarray) -> Value:
    """Over every axis but that of the batch, if the state x has one."""
    return (values * values).reshape(-1, *x.shape[1:]).sum(axis=0)


def irregular(count: int) -> np.ndarray:
    """Positive numbers with no pattern, so that no symmetry of an equation hides a departure along them."""
    return 1.5 + np.sin(np.arange(1.0, count + 1) ** 2)


def pick(table: list[float], k: Value) -> Value:
    return reduce(lambda other, i: select(k == i, table[i], other), range(1, len(table)), table[0])


def _advanced(start: np.ndarray, shares: tuple[float, ...], rates: list[np.ndarray], h: Value) -> np.ndarray:
    """The place of a stage. The latest rate comes last, so that it waits for only one operation."""
    return sum((rate * (share * h) for share, rate in zip(shares, rates, strict=True) if share), start)


def _mix(shares: tuple[float, ...], rates: list[np.ndarray]) -> Value:
    return total(share * rate for share, rate in zip(shares, rates, strict=True) if share)
