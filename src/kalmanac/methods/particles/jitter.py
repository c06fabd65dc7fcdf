"""Keep particles apart where the motion does not: a fixed parameter, or any state with little or no noise."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from ...compiler.graph import Value
from ...engine.fields import Fields
from ...engine.step import Arguments
from ...model.distribution import Distribution
from ...model.space import Space
from ...tracing.expression import Expression
from ...tracing.function import TracedFunction
from ...tracing.readers import Density, Moves
from ..sampling.cloud import Cloud
from ..sampling.feasible import Inequality, satisfy
from ..sampling.fragment import Array
from ..sampling.mapped import Mapped
from .forward import resample
from .separation import least_share
from .stages import InThreads
from .state import ParticleState, Purpose

_WIDE = 0.8
_ESS_FOR_PEAKS = 20
_PAIRS = 200
_NARROWINGS = 16  # kernels to try, after which copies stay as they are
Move = Callable[[np.ndarray], np.ndarray]


class FrozenDirections(NamedTuple):
    """Uncorrelated unit coordinates along the directions in which the motion keeps copies together."""

    whiten: np.ndarray  # takes errors to them
    colour: np.ndarray  # takes them back
    axes: np.ndarray  # orthonormal columns: their directions, among errors in units of their own deviations

    @property
    def dims(self) -> int:
        return len(self.colour)


class LatestReadings:
    """Each sensor's last reading and its arguments, which a state keeps after its own fields. NaN is no reading yet.

    A live filter meets its sensors one by one, so `size` may grow.
    """

    def __init__(self, start: int) -> None:
        self.size = start
        self.slots: dict[Expression, tuple[TracedFunction, slice]] = {}

    def add(self, sensor: TracedFunction) -> Expression:
        """Make room for a sensor, and return its density."""
        if (density := sensor.density()) not in self.slots:
            start = self.size
            self.size += sum(x.size for x in density.arguments.values()) + density.space.size
            self.slots[density] = sensor, slice(start, self.size)
        return density

    def write(self, vector: Array, density: Expression, inputs: Arguments, reading: np.ndarray) -> None:
        values: list[Value] = [x for part in (*inputs.values(), reading) for x in np.ravel(part)]
        for place, value in enumerate(values, self.slots[density][1].start):
            vector[place] = value

    def densities(self, vector: np.ndarray) -> Iterator[Callable[[np.ndarray], np.ndarray]]:
        """The log density of each reading, as a function of points."""
        for density, (sensor, span) in self.slots.items():
            inputs, reading = np.split(vector[span], [-density.space.size])
            if not np.isnan(reading).all():
                yield partial(Mapped(sensor, Density()), arguments=_arguments(density, inputs), given=reading)


def _arguments(function: Expression, values: np.ndarray) -> Arguments:
    fields = Fields(**{name: x.shape for name, x in function.arguments.items()})
    return {name: x if x.ndim else float(x) for name, x in fields.split(values).items()}


class Jitter:
    """What resampling needs of Python where the motion's noise is slight. The state's moments must be up to date."""

    def __init__(
        self,
        prior: Distribution,
        motion: TracedFunction | None,
        constraints: tuple[Inequality, ...],
        latest: LatestReadings,
    ) -> None:
        self.prior, self.space, self.motion = prior, prior.space, motion
        self.constraints, self.latest = constraints, latest

    @cached_property
    def _moves(self) -> Mapped:
        assert self.motion is not None
        return Mapped(self.motion, Moves(self.space))

    def __call__(self, state: ParticleState, inputs: np.ndarray) -> None:
        """If the motion leaves some direction frozen, put jittered copies in the place of the state's points."""
        points = state["points"][state.side]
        move = None
        if self.motion is not None:
            move = partial(self._moves, arguments=_arguments(self._moves.traced, inputs))
        frozen = frozen_directions(state["cov"], state["noise"], state.layout.count)
        rng = np.random.default_rng(abs(state.stream(Purpose.JITTERING)))
        if move and not (frozen.dims and self._is_frozen_in_peaks(state, rng)):
            return
        state.wants_draws = state.is_jittered = True
        InThreads().over_chunks(state, resample)
        copies = points[state["draws"].view(np.int64)]
        if frozen.dims:
            trials = jitters(self.space, copies, state["mean"], state.ess, frozen, rng)
            copies = self._widest_unseen(
                copies, trials, list(self.latest.densities(np.asarray(state.vector))), move, state.ess
            )
        points[:] = copies

    def _is_frozen_in_peaks(self, state: ParticleState, rng: np.random.Generator) -> bool:
        """Noise need not be large beside the gulf between two peaks, only beside the width of each."""
        if state.ess < _ESS_FOR_PEAKS * self.space.dims or not state["noise"].diagonal().all():
            return True
        levels = np.cumsum(np.exp(state["logs"] - state["logs"].max()))
        pairs = np.searchsorted(levels, levels[-1] * rng.random((2, _PAIRS * self.space.dims)))
        ends = state["points"][state.side][pairs[:, pairs[0] != pairs[1]]]
        cov = within_peaks(self.space.minus(ends[0].T, ends[1].T).T, state["cov"])
        return frozen_directions(cov, state["noise"], state.layout.count).dims > 0

    def _widest_unseen(
        self,
        copies: np.ndarray,
        trials: Iterator[np.ndarray],
        densities: list[Callable[[np.ndarray], np.ndarray]],
        move: Move | None,
        ess: float,
    ) -> np.ndarray:
        """The first trial that blurs nothing the sensors see. No copy goes where the model forbids or fails."""
        before = [density(copies)[:, 0] for density in densities]
        for moved in trials:
            moved = np.where(self._is_allowed(moved, move)[:, None], moved, copies)
            after = [density(moved)[:, 0] for density in densities]
            if not any(is_blurred(*pair, ess) for pair in zip(before, after, strict=True)):
                is_undefined = np.isnan(sum(after, np.zeros(len(moved))))
                return np.where(is_undefined[:, None], copies, moved)
        return copies

    def _is_allowed(self, points: np.ndarray, move: Move | None) -> np.ndarray:
        allowed = satisfy(points, self.constraints)
        if move:
            allowed &= np.isfinite(move(points)).all(axis=1)
        elif not isinstance(self.prior, Cloud):
            with np.errstate(all="ignore"):
                allowed &= self.prior.log_density(points.T) > -math.inf
        return allowed


def within_peaks(differences: np.ndarray, cov: np.ndarray) -> np.ndarray:
    """A cloud's covariance as the nearest quarter of random pairs show it. For a bell curve that is `cov` itself."""
    n = len(cov)
    scale = np.sqrt(np.where(cov.diagonal() > 0, cov.diagonal(), 1.0))
    scaled, cov = differences / scale / math.sqrt(2), cov / scale / scale[:, None]
    quartile = n * (1 - 2 / (9 * n) - 0.6745 * math.sqrt(2 / (9 * n))) ** 3  # of chi-square, by Wilson and Hilferty
    for _ in range(4):
        distances = np.sum(scaled @ np.linalg.inv(cov + 1e-12 * np.eye(n)) * scaled, axis=1)
        nearest = scaled[np.argpartition(distances, len(distances) // 4)[: len(distances) // 4]]
        cov = nearest.T @ nearest / len(nearest)
    distances = np.sum(scaled @ np.linalg.inv(cov + 1e-12 * np.eye(n)) * scaled, axis=1)
    return cov * (np.quantile(distances, 0.25) / quartile) * scale * scale[:, None]


def frozen_directions(cov: np.ndarray, noise: np.ndarray, count: int) -> FrozenDirections:
    """Where the cloud has spread but `noise`, the covariance that the motion gives to copies, has next to none."""
    scale = np.sqrt(np.where(cov.diagonal() > 0, cov.diagonal(), 1.0))
    values, vectors = np.linalg.eigh(cov / scale / scale[:, None])
    roots, vectors = np.sqrt(values[values > 1e-12]), vectors[:, values > 1e-12]
    whiten = vectors / roots / scale[:, None]
    shares, directions = np.linalg.eigh(whiten.T @ noise @ whiten)
    frozen = directions[:, shares < least_share(count)]
    # Among directions with no noise at all, rounding has chosen the basis. Take the cloud's principal axes instead.
    axes, lengths, turn = np.linalg.svd(vectors * roots @ frozen, full_matrices=False)
    return FrozenDirections(whiten @ frozen @ turn.T, (axes * lengths).T * scale, axes)


def jitters(
    space: Space,
    points: np.ndarray,
    mean: np.ndarray,
    ess: float,
    frozen: FrozenDirections,
    rng: np.random.Generator,
) -> Iterator[np.ndarray]:
    """Liu and West's move: shrink towards the mean and add noise, which keeps the mean and the covariance.

    It also draws the cloud towards a bell curve. So a cloud that is one already gets a wide kernel, which refills its
    tails, and any other gets half Silverman's, or some tens of the particles' spacing, so that peaks stay apart.
    Each further cloud yielded has a kernel of half the width.
    """
    whiten, colour, axes = frozen
    count = len(points)
    dims = frozen.dims
    narrow = min(0.5 * (4 / (count * (dims + 2))) ** (1 / (dims + 4)), 20 * count ** (-1 / dims))
    errors = space.minus(points.T, mean[:, None]).T @ whiten
    squares = errors * errors
    misshape = (abs(np.mean(squares * errors, axis=0)) + abs(np.mean(squares * squares, axis=0) - 3)).max()
    width = max(narrow, _WIDE * np.exp(-((max(0, misshape - 10 / np.sqrt(ess)) / 0.4) ** 2)))
    noise = rng.standard_normal((count, space.dims)) @ axes  # so the moves do not depend on the signs of the axes
    for _ in range(_NARROWINGS):
        moves = (np.sqrt(1 - width * width) - 1) * errors + width * noise
        yield np.ascontiguousarray(space.plus(points.T, (moves @ colour).T).T)
        width /= 2


def is_blurred(before: np.ndarray, after: np.ndarray, ess: float) -> bool:
    """Whether a reading's log-likelihoods over the cloud have changed by more than chance (Kolmogorov and Smirnov).

    Moments do not show a thin ring or a comb, but the sensor that shaped it does.
    """
    levels = np.sort(before)[len(before) // 32 :: max(1, len(before) // 16), None]
    return bool(abs(np.mean(after >= levels, axis=1) - np.mean(before >= levels, axis=1)).max() > 1.5 / np.sqrt(ess))
