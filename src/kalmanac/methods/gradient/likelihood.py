"""A family's log-likelihood and its slopes, for many sets of parameters at once."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import partial

import numpy as np

from ...compiler import jit, memory
from ...compiler.threads import parallel_map
from ...engine.driver import Scan, Stretch
from ...engine.method import FamilyLikelihood
from ...errors import DataError, ModelError, SlowModelWarning
from ...linalg.combine import TRUSTED
from ...linalg.differences import differences
from ...timeline.excerpt import first_rows, of_series
from ...timeline.timeline import Timeline
from ...tracing.parametric import Family, ParametricPrior, constants_at
from ...tracing.pullback import Dependence
from ..kalman.filter import KalmanFilter
from ..kalman.layout import StateLayout
from ..solver.likelihood import LinearizedScan
from .adjoint import AdjointFilter
from .tape import Tape, TapedFilter

TAPE_ROOM = 1 << 19  # numbers in the tape of a block of series, so that it stays in cache
WORTH_A_KERNEL = 128  # series, from which values alone repay a compilation without the tape
LONGEST_TAPE = 1 << 27  # numbers in that of one block, past which the slopes are left to differences


def traced_likelihood(
    family: Family, numbers: np.ndarray, read: Callable[..., KalmanFilter]
) -> TracedLikelihood | None:
    """None unless the whole family can be traced as one. `read` makes a filter of a model."""
    first = family.first
    if first.constraints or StateLayout.of(first, False).modes:
        return None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", SlowModelWarning)
            filter = read(family.parametric(numbers))
            prior = filter.traced.function(family.prior(numbers), "prior", {}, moves=True).moments()
    except (ModelError, DataError):
        return None
    if filter.pool.opaque or prior.opaque or filter.has_densities or filter.spreads:
        return None
    slots = {node.index: node.value for node in Dependence(prior, len(numbers)).parameters}
    return TracedLikelihood(filter, ParametricPrior(prior, slots) if slots else None, len(numbers))


class TracedLikelihood(FamilyLikelihood):
    """`prior` is None if no parameter is in it."""

    def __init__(self, filter: KalmanFilter, prior: ParametricPrior | None, count: int) -> None:
        self.filter, self.prior, self.tape, self.layout = filter, prior, Tape(filter, count), filter.layout
        self.is_exact = (
            all(each.is_differentiable for each in self.tape.dependences.values())
            and filter.space.size == filter.space.dims
            and not any(map(filter.may_doubt, filter.sensors))
            and (not self.tape.is_curved or filter.method.is_first_order)
        )

    def logliks(self, timeline: Timeline, numbers: np.ndarray, reference: np.ndarray | None = None) -> np.ndarray:
        is_taped = max(len(numbers), timeline.series) < WORTH_A_KERNEL
        return self._by_block(timeline, numbers, reference, is_taped, lambda block: block.forward()[:, None])[:, 0]

    def slopes(
        self, timeline: Timeline, numbers: np.ndarray, reference: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        found = self._by_block(timeline, numbers, reference, True, _Block.both_ways)
        return found[:, 0], found[:, 1:]

    def _by_block(
        self,
        timeline: Timeline,
        numbers: np.ndarray,
        reference: np.ndarray | None,
        is_taped: bool,
        work: Callable[[_Block], np.ndarray],
    ) -> np.ndarray:
        count, lanes = max(len(numbers), timeline.series), jit.lane_count()
        size = max(TAPE_ROOM // ((self.tape_size(timeline) if is_taped else timeline.rows) * lanes), 1) * lanes

        def run(low: int) -> np.ndarray:
            own = np.arange(low, min(low + size, count))
            padded = own if count == 1 or len(own) > 2 else np.resize(own, 3)  # in lanes, to save a compilation
            part = timeline if len(padded) == len(own) == count else of_series(timeline, padded)
            path = None if reference is None else reference[padded % len(reference)]
            with np.errstate(all="ignore"):
                return work(_Block(self, part, numbers[padded % len(numbers)], path, is_taped))[: len(own)]

        return np.concatenate(parallel_map(run, range(0, count, size)))

    def tape_size(self, timeline: Timeline) -> int:
        """In numbers, for one series."""
        feeds = timeline.feeds.values()
        return (
            timeline.rows * self.tape.move.size
            + sum(feed.values.shape[1] * self.tape.reading(feed.values.shape[2]).size for feed in feeds)
            + 1
        )

    def starts(self, numbers: np.ndarray) -> np.ndarray:
        if self.prior is None:
            return self.filter.prior[None].repeat(len(numbers), axis=0)
        means, covs, is_unknown = self.prior.at(numbers)
        states = self.layout.pack_priors(means, covs, is_unknown)
        # Factoring a singular covariance leaves rounding for zeros, which beside an unknown state passes for a slope.
        is_singular = (states[:, self.layout.weights] < TRUSTED * covs.diagonal(axis1=1, axis2=2)).any(axis=1)
        for i in np.flatnonzero(is_singular & is_unknown.any(axis=1)):
            states[i] = self.layout.pack(self.prior.in_factors(numbers[i]))
        return states


class _Block:
    """Series side by side, each with its own parameters."""

    def __init__(
        self,
        family: TracedLikelihood,
        timeline: Timeline,
        numbers: np.ndarray,
        path: np.ndarray | None,
        is_taped: bool = True,
    ) -> None:
        self.family, self.timeline, self.numbers, self.path = family, timeline, numbers, path
        self.everything, self.layout = slice(0, len(numbers)), family.layout
        self.constants, starts = constants_at(family.filter.pool, numbers), family.starts(numbers)
        self.is_taped = is_taped and family.is_exact and family.tape_size(timeline) * len(numbers) <= LONGEST_TAPE
        kind = Scan if path is None else partial(LinearizedScan, path)
        self.states = starts
        if path is not None or not self.is_taped:
            self.scan = kind(family.filter, timeline, "loglik", starts, self.constants)
            self.states = self.scan.begin(self.everything)
        self.outputs = [] if path is None else [path[:, :-1], path[:, 1:]]
        if self.is_taped:
            taped = TapedFilter(family.filter, family.tape, path is not None)
            self.scan = Scan(taped, timeline, "loglik", starts, self.constants)
            if size := family.tape.move.size:
                self.outputs.append(memory.empty(len(numbers), timeline.rows, size))
            self.outputs += self.scan.by_channel(allocate=memory.empty)

    def forward(self) -> np.ndarray:
        """The log-likelihoods."""
        self.scan.forward(self.everything, self.states, self.outputs)
        return np.atleast_1d(self.layout.loglik(self.states))

    def both_ways(self) -> np.ndarray:
        """The log-likelihoods, and then their slopes."""
        family, tape, is_diffuse = self.family, self.family.tape, self.layout.is_diffuse(self.states)
        logliks = self.forward()
        if not self.is_taped:
            return np.column_stack([logliks, np.full(self.numbers.shape, np.nan)])
        adjoints = np.zeros((len(logliks), tape.adjoint.size))
        fields = tape.adjoint.split(adjoints)
        fields["mean"][:] = self.states[:, self.layout.mean]
        if tape.has_covs:
            fields["cov"][:] = self.layout.covariances(self.states, unknown=np.nan)
        back = Scan(
            AdjointFilter(family.filter, tape, self.path is not None), self.timeline, "sweep", adjoints, self.constants
        )
        known = self._first_known_row() if is_diffuse and tape.has_covs else 0
        self._go_back(back, adjoints, known, self.timeline.rows)
        later = tape.adjoint.split(adjoints.copy()) if known else fields
        self._go_back(back, adjoints, 0, known)
        slopes = fields["on_parameters"]
        if family.prior is not None:
            slopes += family.prior.pull_back(self.numbers, fields["on_mean"], fields["on_cov"])
        if known and len(lost := np.flatnonzero(~np.isfinite(slopes[np.isfinite(logliks)]).all(0) | tape.is_curved)):
            slopes[:, lost] = later["on_parameters"][:, lost] + self._early_slopes(lost, known, later)
        return np.column_stack([logliks, slopes])

    def _go_back(self, scan: Scan, adjoints: np.ndarray, low: int, high: int) -> None:
        length = max(scan.tile_rows // len(adjoints), 1)
        for top in range(high, low, -length):
            scan.call("sweep", self.everything, adjoints, Stretch(max(top - length, low), top, None), self.outputs)

    def _first_known_row(self) -> int:
        """One by which nothing is unknown in any series, or else the number of rows."""
        states, row = _Block(self.family, self.timeline, self.numbers, self.path).states, 0
        while row < self.timeline.rows and self.layout.is_diffuse(states):
            stretch = Stretch(row, min(row + 1 + row // 2, self.timeline.rows), True)
            self.scan.call("loglik", self.everything, states, stretch, self.outputs)
            row = stretch.high
        return row

    def _early_slopes(self, which: np.ndarray, rows: int, later: dict[str, np.ndarray]) -> np.ndarray:
        """Of some parameters in the first rows, by differences, given the slopes on the belief that those leave."""
        timeline, layout = first_rows(self.timeline, rows), self.layout

        def worth(numbers: np.ndarray, series: np.ndarray) -> np.ndarray:
            path = None if self.path is None else self.path[series, : rows + 1]
            block = _Block(self.family, of_series(timeline, series), numbers, path)
            logliks, mean = block.forward(), block.states[:, layout.mean]
            shift = layout.space.minus(mean.T, later["mean"][series].T).T
            cov = layout.covariances(block.states, unknown=0.0)
            return logliks + (later["on_mean"][series] * shift).sum(1) + (later["on_cov"][series] * cov).sum((1, 2))

        return differences(worth, self.numbers, 1e-5 * abs(self.numbers) + 1e-12, which)
