"""The steps of the histogram filter and smoother."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...compiler.graph import Value
from ...engine.failure import HERE, breakdown
from ...engine.method import Gate
from ...engine.stepper import Given, Reading, Stepper
from ...errors import ModelError
from ...model.flow import LinearizedFlow
from ...model.model import title
from ...model.space import Space
from ...tracing.expression import as_examples
from ...tracing.function import TracedFunction, TracedModel
from ...tracing.readers import Moves
from ..sampling.cloud import Cloud
from ..sampling.feasible import inequalities, satisfy
from ..sampling.filter import require_samplable
from ..sampling.innovation import Report, simulated_innovation
from ..sampling.mapped import Mapped, MappedModel
from .bayes import ASTRAY, Walls, arrived, excuse_breakdowns, news_from
from .belief import Boxes, Histogram
from .divide import divided_log, divided_points, parts_needed
from .ends import Outside
from .lattice import REACH, Lattice
from .logs import LIFT, exp, log_sum, logarithm
from .loops import LOWEST
from .pieces import Pieces
from .prior import is_discrete, lay
from .resolve import Guided, Sense, guides_of, is_stepwise, resolved, sharp_cells
from .scatter import deposit
from .transition import Transition

_PATHS = 4096  # that check a prediction, whose moments they give to about 2%


class Detail(NamedTuple):
    """The cells in which a belief is too narrow for their centres."""

    pieces: Pieces
    samples: np.ndarray  # the log density at every centre, from which more cells can be divided


class TruncatedPrediction(NamedTuple):
    """A prediction that left out far tails to save time, with what it takes to redo it if a reading points there."""

    before: "GridState"
    arguments: Given
    readings: tuple[tuple[str | None, Reading, Given], ...] = ()


class GridState(NamedTuple):
    log: np.ndarray  # the probability of each cell, given that the state is on the grid
    outside: Outside
    loglik: float
    discrete: bool  # whether the state can be nowhere but on the centres
    detail: Detail | None = None
    faint: np.ndarray | None = None  # the cells that are further in the tails than the last prediction is sure of
    truncated: TruncatedPrediction | None = None
    deep: bool = False  # whether that prediction was redone
    moves: int = 1  # into which that prediction was divided

    @property
    def is_ordinary(self) -> bool:
        """Whether its cells are whole, and its last prediction needs no second look."""
        return not (self.discrete or self.detail or self.truncated or self.deep or self.moves > 1)


class Visit(NamedTuple):
    """What the smoother needs of a row."""

    arguments: Given | None  # of the move that led here, if there was one
    predicted: GridState
    filtered: GridState


class Departure(NamedTuple):
    """A belief as the points from which it moves: its centres, unless it has other `points` or `pieces`."""

    transition: Transition
    log: np.ndarray
    points: np.ndarray | None = None
    pieces: Pieces | None = None


class GridFilter(Stepper):
    """Its steps are Python, round compiled kernels. A message says `HERE` where the row belongs."""

    def __init__(self, traced: TracedModel, gate: Gate, axes: tuple[np.ndarray, ...]) -> None:
        require_samplable(traced.model, gate)
        self.traced, self.model, self.space = traced, traced.model, traced.space
        self.mapped = MappedModel(traced)
        self.lattice = lattice = Lattice.of(self.space, axes)
        self.transitions: dict[bool, tuple[Any, Transition]] = {}
        self.constraints = inequalities(traced)
        self.walls: Walls | None = None
        if self.model.constraints:
            ends = [[self.feasible(lattice.face(axis, end)).any() for end in (0, 1)] for axis in range(lattice.dims)]
            self.walls = Walls(self.feasible(lattice.points).reshape(lattice.shape), np.array(ends, float))
        self.first = self._prior()

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"transitions": {}}

    @np.errstate(all="ignore")
    def _prior(self) -> GridState:
        log, beyond = lay(self.lattice, self.model.prior)
        if self.walls:
            log, beyond = np.where(self.walls.allowed, log, -np.inf), beyond * self.walls.open_ends
        log_beyond, inside = np.log(beyond), log_sum(log)
        peak = max(inside, log_beyond.max(), LOWEST)
        kept, spilled = math.exp(inside - peak), np.exp(log_beyond - peak)
        outside = Outside.nothing(self.lattice).after_move(kept, spilled, "in the prior")
        return GridState(log - inside, outside, 0.0, is_discrete(self.lattice, self.model.prior))

    def feasible(self, points: np.ndarray) -> np.ndarray:
        return satisfy(points, self.constraints)

    def start(self) -> GridState:
        return self.first

    def _transition_from(self, points: np.ndarray, arguments: Given, deep: bool) -> Transition:
        read = partial(self.mapped.motion, arguments)
        return Transition(self.lattice, self.space, points, read, arguments, deep)

    def _transition(self, arguments: Given, deep: bool, counts: tuple[int, ...] = ()) -> Transition:
        """From the centres of the cells, or of so many parts of each. The last of either kind is kept."""
        key = counts, deep, *arguments, *(np.asarray(x).tobytes() for x in arguments.values())
        if (kept := self.transitions.get(bool(counts))) is None or kept[0] != key:
            points = divided_points(self.lattice, counts) if counts else self.lattice.points
            kept = self.transitions[bool(counts)] = key, self._transition_from(points, arguments, deep)
        return kept[1]

    def _source(self, state: GridState, arguments: Given, deep: bool) -> Departure:
        """Cells and pieces are divided where the motion would pull them apart."""
        lattice, transition = self.lattice, self._transition(arguments, deep)
        stretch = None if state.discrete else transition.stretch(state.log)
        if state.detail:
            pieces, samples = state.detail
            whole = Pieces.of_cells(lattice, samples, pieces.whole_cells(state.log), sampled=False)
            pieces = Pieces.joined([pieces, whole])
            if stretch is not None:
                stretch = stretch * (exp(pieces.log_masses) @ (pieces.widths / lattice.widths_of(pieces.cells)))
                pieces = pieces.divided(parts_needed(stretch, len(pieces.cells)))
            transition = self._transition_from(self._states(pieces.centres), arguments, deep)
            return Departure(transition, pieces.log_masses, pieces=pieces)
        if stretch is None:
            return Departure(transition, state.log.ravel())
        counts = parts_needed(stretch, state.log.size)
        transition, log = self._transition(arguments, deep, counts), divided_log(lattice, state.log, counts).ravel()
        return Departure(transition, log - log_sum(log), points=transition.points)

    def _states(self, points: np.ndarray) -> np.ndarray:
        """As the model's functions expect them, with angles in [-π, π)."""
        return np.ascontiguousarray(self.space.canonical(points.T).T)

    @np.errstate(all="ignore")
    def predict(self, state: GridState, arguments: Given, deep: bool = False) -> GridState:
        if not all(math.isfinite(x) if type(x) is float else np.isfinite(x).all() for x in arguments.values()):
            raise breakdown("motion", HERE, arguments)  # an `if` in the motion could hide it
        transition, log, *_ = self._source(state, arguments, deep)
        before = exp(log, LIFT)
        account = partial(state.outside.after_move, when=f"after the motion {HERE}")
        log, faint, outside = arrived(*transition.forward(before), self.walls, transition.reach, account)
        discrete = state.discrete and transition.lands_on_centres(before)
        truncated = (
            TruncatedPrediction(state._replace(faint=None, truncated=None), arguments)
            if transition.reach < REACH
            else None
        )
        predicted = GridState(log, outside, state.loglik, discrete, None, faint, truncated, deep)
        if self.wraps_flow(arguments):
            self._require_like_paths(state, arguments, predicted)
        return predicted

    def motion(self, arguments: Given) -> TracedFunction:
        return self.traced.motions(as_examples(arguments))[0]

    def takes_one_move(self, arguments: Given) -> bool:
        """Whether one Gaussian, or a few, is right for a whole step from each cell."""
        return not self.wraps_flow(arguments)

    def wraps_flow(self, arguments: Given) -> bool:
        """Whether the motion calls a nonlinear `Continuous`, of which a grid sees only one Gaussian for each cell."""
        return LinearizedFlow in self.motion(arguments).kinds

    def _require_like_paths(self, before: GridState, arguments: Given, predicted: GridState) -> None:
        starts = self.belief(before).sample(_PATHS, rng=0).reshape(_PATHS, -1)
        ends = Cloud(self.space, self.mapped.motion(arguments, Moves(self.space))(starts, arguments))
        mean, cov = self.belief(predicted).moments
        std = np.sqrt(cov.diagonal())
        errors = abs(self.space.minus(ends.centre, mean)) + abs(ends.std - std)
        if not (errors <= 0.15 * std + self.lattice.widths_of(np.array([predicted.log.argmax()]))[0]).all():
            raise ModelError(
                f"the Continuous inside the motion bends too much for one move of a Grid {HERE}: make it the model's "
                "motion itself, put rows with no reading (NaN) in the gap, or use km.Particles(...)"
            )

    def _sensor(self, sensor: str | None, arguments: Given) -> Mapped:
        return self.mapped.sensor(sensor, arguments, Guided())

    def reading_space(self, sensor: str | None, arguments: Given) -> Space:
        return self._sensor(sensor, arguments).space

    @np.errstate(all="ignore")
    def update(self, state: GridState, sensor: str | None, reading: Reading, arguments: Given) -> GridState:
        if np.isnan(reading).all():
            return state
        density, given = self._sensor(sensor, arguments), np.array(reading, float, ndmin=1)
        sensed = density(self.lattice.points, arguments, given)
        sense = lambda points: density(self._states(points), arguments, given)
        likelihood = sensed[:, 0].reshape(self.lattice.shape)

        def fail(condition: Value) -> None:
            if condition:
                raise breakdown(self.traced.name(title(sensor)), HERE, arguments)

        excuse_breakdowns(state.log, likelihood, fail)
        log = state.log + likelihood
        detail = None if state.discrete else self._detail(state, likelihood, guides_of(sensed), sense)
        if detail:
            log = detail.pieces.laid_over(log)
        evidence, truncated = log_sum(log), state.truncated
        if truncated:
            truncated = truncated._replace(readings=(*truncated.readings, (sensor, reading, arguments)))
        if evidence == -np.inf or (state.faint is not None and state.faint.flat[log.argmax()]):
            if truncated:
                return self._redone(truncated)
            raise ModelError(
                f"the reading of the {title(sensor)} {HERE} is impossible in every cell that the state can reach: "
                "widen the Grid's axes, or give the sensor or the motion heavy tails, with StudentT or Mixture"
            )
        log -= evidence
        outside = state.outside.after_reading(state.log, log, f"after the reading {HERE}")
        if detail:
            detail = Detail(detail.pieces.times(-evidence), detail.samples - evidence)
        loglik = state.loglik + evidence + math.log1p(-state.outside.total)
        return GridState(log, outside, loglik, state.discrete, detail, state.faint, truncated, state.deep)

    def _detail(self, state: GridState, likelihood: np.ndarray, guides: np.ndarray, sense: Sense) -> Detail | None:
        """The belief times a reading's likelihood within the cells, unless their centres can stand for that."""
        lattice, known = self.lattice, state.detail
        log = known.samples + lattice.log_volumes if known else state.log
        cells = sharp_cells(lattice, log, guides, is_static=self.model.motion is None)
        if not known and (not len(cells) or is_stepwise(lattice, cells, sense)):
            return None
        if known:
            samples = known.samples
            more = Pieces.of_cells(lattice, samples, np.setdiff1d(cells, known.pieces.cells), sampled=True)
            pieces = resolved(Pieces.joined([known.pieces, more]), sense)
        else:
            samples = state.log - lattice.log_volumes
            if self.walls:  # a cell may be partly feasible, though its centre is not
                samples = np.where(self.walls.allowed, samples, lattice.highest_near(samples))
            pieces = resolved(Pieces.of_cells(lattice, samples, cells, sampled=False), sense)
            if len(pieces.cells) == len(cells):
                return None
        if self.walls:
            pieces = pieces.times(np.log(self.feasible(self._states(pieces.centres)), dtype=float)[:, None])
        return Detail(pieces, samples + likelihood)

    def _redone(self, truncated: TruncatedPrediction) -> GridState:
        state = self.predict(truncated.before, truncated.arguments, deep=True)
        for each in truncated.readings:
            state = self.update(state, *each)
        return state

    @np.errstate(all="ignore")
    def smoothed(self, filtered: GridState, arguments: Given, predicted: GridState, later: GridState) -> GridState:
        if later.deep and not predicted.deep:
            predicted = self.predict(filtered, arguments, deep=True)
        transition, log, points, pieces = self._source(filtered, arguments, later.deep)
        mass, ahead = exp(log, LIFT), self._on_centres(later)
        news = news_from(partial(transition.backward, mass=mass, sharpen=True), ahead, predicted.log)
        if not abs(total := log_sum(log + news)) < ASTRAY:
            # Sharpening has not the same effect both ways on a narrow belief, and the ratio would magnify that.
            blunt = transition.forward(mass, sharpen=False)[0]
            news = news_from(partial(transition.backward, mass=mass, sharpen=False), ahead, logarithm(blunt, -LIFT))
            total = log_sum(log + news)
        if not total > -np.inf:
            raise ModelError("the smoother finds no cell that leads to the next row's belief: make the cells finer")
        news -= total
        if pieces and filtered.detail:
            pieces = pieces.times(news[:, None])
            log = pieces.laid_over(np.full(self.lattice.shape, -np.inf))
            return filtered._replace(log=log, detail=Detail(pieces, filtered.detail.samples))
        if points is None:
            return filtered._replace(log=(log + news).reshape(self.lattice.shape))
        mass = deposit(self.lattice, points, exp(log + news))
        return filtered._replace(log=logarithm(mass, -math.log(mass.sum())))

    def _on_centres(self, state: GridState) -> np.ndarray:
        """The log probabilities of centres that have the belief's mean and, as nearly as they can, its variance."""
        if not state.detail:
            return state.log
        boxes = Boxes.of(self.lattice, state.log, state.detail.pieces)
        return logarithm(deposit(self.lattice, boxes.centres, boxes.mass))

    def belief(self, state: GridState) -> Histogram:
        boxes = Boxes.of(self.lattice, state.log, state.detail.pieces) if state.detail else None
        return Histogram(self.space, self.lattice, state.log, boxes, state.discrete)

    def loglik(self, state: GridState) -> float:
        return float(state.loglik)

    def mean(self, state: GridState) -> np.ndarray:
        return self.belief(state).moments[0]

    def innovation(self, state: GridState, sensor: str | None, reading: Reading, arguments: Given) -> Report:
        return simulated_innovation(self.mapped, self.belief(state), sensor, reading, arguments)

    def size(self, state: GridState) -> int:
        """About how many bytes a state holds."""
        detail = sum(x.nbytes for x in (*state.detail.pieces, state.detail.samples)) if state.detail else 0
        return state.log.nbytes * 9 // 8 + detail + 1000
