"""`Grid`, and its steps."""

import math
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from ...errors import ModelError
from ...model.model import Model, title
from ...model.space import numbers
from ..base import breakdown
from ..sampling.driver import SamplingMethod, require_finite
from ..sampling.filter import SamplingFilter, Summary, require_memory
from ..sampling.mapped import HERE
from .belief import Histogram
from .blur import REACH
from .divide import divided_log, divided_points
from .lattice import MARGIN, Lattice
from .logs import exp, log_sum
from .prior import lay
from .transition import BRIDGED, Transition

LEAK = 0.01  # the probability off the grid that is an error
_BYTES = 400  # for each cell, while a step runs
_LIFT = 250 * math.log(10)  # a prediction works on masses this much larger, to use both halves of a float's range
_SAFETY = 8.0  # in log probability, above the depth at which a prediction drops terms
_PIECES = 1 << 20  # the most points into which cells are divided


class Grid(SamplingMethod):
    """The histogram filter and smoother, on increasing cell centres: one array for each of the state's 1 to 3 numbers.

    Each belief has `density` and `mode`. An angle's axis wraps round. Probability that leaves the grid is an error.

    >>> model = km.Model(km.Gaussian(1.0, std=2), None, lambda x: km.Gaussian(abs(x), std=0.1))
    >>> float(km.filter(model, [3.0], method=km.Grid(np.linspace(-10, 10, 201)))[0].mode)
    3.0
    """

    def __init__(self, *axes: Any) -> None:
        if not 1 <= len(axes) <= 3:
            raise ModelError(f"a Grid takes 1 to 3 axes, not {len(axes)}: for a larger state use km.Particles(...)")
        self.axes = tuple(numbers(axis, f"the Grid's axis {i}") for i, axis in enumerate(axes))
        for i, axis in enumerate(self.axes):
            if axis.ndim != 1 or len(axis) < 2:
                raise ModelError(
                    f"the Grid's axis {i} has shape {axis.shape}: give each axis as its own 1-D array of 2 or more "
                    "cell centres, as in km.Grid(np.linspace(0, 10, 101), np.linspace(0, 5, 51))"
                )
            if not (np.isfinite(axis).all() and (np.diff(axis) > 0).all()):
                raise ModelError(f"the Grid's axis {i} must be finite and increasing: sort it, and drop any repeats")
            axis.flags.writeable = False
        cells = " × ".join(f"{len(axis):,}" for axis in self.axes)
        require_memory(_BYTES * math.prod(len(axis) + 2.0 * MARGIN for axis in self.axes), f"a Grid of {cells} cells")

    def stepper(self, model: Model, gate: float | None) -> "GridFilter":
        return GridFilter(model, gate, self.axes)

    def __repr__(self) -> str:
        return f"Grid({', '.join(f'<{len(x)} cells from {x[0]:g} to {x[-1]:g}>' for x in self.axes)})"


class Shortcut(NamedTuple):
    """A prediction that left out far tails to save time, with what it takes to redo it if a reading points there."""

    before: "State"
    arguments: dict[str, Any]
    readings: tuple[tuple[Any, ...], ...] = ()


class State(NamedTuple):
    log: np.ndarray  # the probability of each cell, given that the state is on the grid
    outside: np.ndarray  # the probability beyond each end of each axis, (dims, 2)
    loglik: float
    faint: np.ndarray | None = None  # the cells that are further in the tails than the last prediction is sure of
    shortcut: Shortcut | None = None
    deep: bool = False  # whether that prediction was redone


class GridFilter(SamplingFilter):
    def __init__(self, model: Model, gate: float | None, axes: tuple[np.ndarray, ...]) -> None:
        super().__init__(model, gate)
        self.lattice = lattice = Lattice.of(self.space, axes)
        self.transitions: dict[Any, Transition] = {}
        self.allowed, self.open = None, np.ones((lattice.dims, 2))
        if model.constraints:
            self.allowed = self.feasible(lattice.points).reshape(lattice.shape)
            self.open = np.array(
                [[self.feasible(lattice.face(i, e)).any() for e in (0, 1)] for i in range(lattice.dims)]
            )
        with np.errstate(all="ignore"):
            log, outside = lay(lattice, model.prior)
            log = log if self.allowed is None else np.where(self.allowed, log, -np.inf)
            peak = max(log.max(), np.log((outside * self.open).sum()), -1e300)
            spilled = np.exp(np.log(outside * self.open) - peak)
            outside = self._settled(exp(log, -peak), spilled, np.zeros_like(outside), "in the prior")[1]
        self.first = State(log - log_sum(log), outside, 0.0)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"transitions": {}}

    def start(self, series: int = 0) -> State:
        return self.first

    def _settled(self, mass: np.ndarray, spilled: np.ndarray, outside: np.ndarray, when: str) -> tuple[Any, Any]:
        """A state's `log` and `outside`, after what was not outside already has gone to the cells or been spilled."""
        mass, spilled = mass if self.allowed is None else mass * self.allowed, spilled * self.open
        if not (total := (kept := mass.sum()) + spilled.sum()) > 0:
            raise ModelError(f"no cell has any probability {when}: check the constraints and the Grid's axes")
        outside = outside + (1 - outside.sum()) * (spilled / total)
        self._require_inside(outside, when)
        empty, log = mass == 0, np.maximum(mass, 1e-305)  # a zero takes NumPy's slow path
        np.log(log, out=log)
        log[empty] = -np.inf
        log -= np.log(kept)
        return log, outside

    def _require_inside(self, outside: np.ndarray, when: str) -> None:
        if outside.sum() > LEAK:
            i, end = np.unravel_index(outside.argmax(), outside.shape)
            axis, side = self.lattice.axes[i], ("below", "above")[end]
            raise ModelError(
                f"{min(outside.sum(), 1):.1%} of the probability is off the grid {when}: widen axis {i} ({axis.name}) "
                f"{side} {axis.centres[-end]:g}, or add a km.Constraint if the state cannot go there"
            )

    def _transition(self, arguments: dict[str, Any], deep: bool, pieces: tuple[int, ...] = ()) -> Transition:
        """From the cells' centres, or their pieces. Those for the last arguments are kept."""
        mark = [np.asarray(x).tobytes() for x in arguments.values()]
        if (found := self.transitions.get(key := (bool(pieces), pieces, deep, *arguments, *mark))) is None:
            lattice, space = self.lattice, self.space
            read = lambda reader: self.mapped(self.model.motion, "motion", arguments, reader)
            points = divided_points(lattice, pieces) if pieces else lattice.points
            found = Transition(lattice, space, points, read, arguments, deep)
            self.transitions = {k: x for k, x in self.transitions.items() if k[0] != key[0]} | {key: found}
        return found

    @np.errstate(all="ignore")
    def predict(self, state: State, arguments: dict[str, Any], deep: bool = False) -> State:
        require_finite(arguments)
        transition, mass = self._transition(arguments, deep), exp(state.log, _LIFT).ravel()
        if (stretch := transition.stretch(mass)).max() > BRIDGED:
            most = min(max(_PIECES / len(mass), 2**self.lattice.dims) ** (1 / np.count_nonzero(stretch > BRIDGED)), 32)
            pieces = tuple(int(min(math.ceil(x), most)) if x > BRIDGED else 1 for x in stretch)
            log = divided_log(self.lattice, state.log, pieces)
            transition, mass = self._transition(arguments, deep, pieces), exp(log, _LIFT - log_sum(log)).ravel()
        mass, spilled = transition.forward(mass)
        log, outside = self._settled(mass, spilled, state.outside, f"after the motion {HERE}")
        shortcut = Shortcut(State(*state[:3]), arguments) if transition.reach < REACH else None
        return State(log, outside, state.loglik, log < log.max() + _SAFETY - transition.reach**2 / 2, shortcut, deep)

    @np.errstate(all="ignore")
    def update(self, state: State, sensor: str | None, reading: Any, arguments: dict[str, Any]) -> State:
        if np.isnan(reading).all():
            return state
        log = self.log_likelihoods(self.lattice.points, sensor, reading, arguments).reshape(self.lattice.shape)
        if not log.max() < np.inf:  # no fault where the state cannot be
            broken = ~(log < np.inf)
            if np.exp(state.log[broken]).sum() > 1e-9:
                raise breakdown(title(sensor), HERE, arguments)
            log[broken] = -np.inf
        log += state.log
        evidence = log_sum(log)
        shortcut = state.shortcut
        shortcut = shortcut and shortcut._replace(readings=(*shortcut.readings, (sensor, reading, arguments)))
        if evidence == -np.inf or (state.faint is not None and state.faint.flat[log.argmax()]):
            if shortcut:
                state = self.predict(shortcut.before, shortcut.arguments, deep=True)
                return reduce(lambda state, each: self.update(state, *each), shortcut.readings, state)
            raise ModelError(
                f"the reading of the {title(sensor)} {HERE} is impossible in every cell that the state can reach: "
                "widen the Grid's axes, or give the sensor or the motion heavy tails, with StudentT or Mixture"
            )
        log -= evidence
        # What is beyond an end is taken to fit the reading as well as the cells at that end do.
        odds = np.log(state.outside / (1 - state.outside.sum()))
        for i, end in np.argwhere(state.outside):
            before, after = (log_sum(np.atleast_1d(x.take(-end, i))) for x in (state.log, log))
            odds[i, end] += after - before if after > -np.inf else after
        outside = np.exp(odds - np.logaddexp(0, log_sum(odds)))
        self._require_inside(outside, f"after the reading {HERE}")
        return State(
            log, outside, state.loglik + evidence + math.log1p(-state.outside.sum()), state.faint, shortcut, state.deep
        )

    @np.errstate(all="ignore")
    def smoothed(self, filtered: State, arguments: dict[str, Any], predicted: State, later: State) -> State:
        if later.deep:
            predicted = self.predict(filtered, arguments, deep=True)
        ratio = np.where(predicted.log > -np.inf, later.log - predicted.log, -np.inf)
        mass, values = exp(filtered.log, _LIFT).ravel(), exp(ratio, _LIFT - ratio.max())
        log = filtered.log + np.log(self._transition(arguments, later.deep).backward(values, mass)).reshape(ratio.shape)
        if not (total := log_sum(log)) > -np.inf:
            raise ModelError("the smoother finds no cell that leads to the next row's belief: make the cells finer")
        return filtered._replace(log=log - total)

    def belief(self, state: State) -> Histogram:
        return Histogram(self.space, self.lattice, state.log)

    def loglik(self, state: State) -> float:
        return float(state.loglik)

    def summary(self, state: State) -> Summary:
        mean, cov = self.belief(state).moments
        return Summary(mean, cov.diagonal(), cov, {})

    def size(self, state: State) -> int:
        return state.log.nbytes * 9 // 8 + 1000
