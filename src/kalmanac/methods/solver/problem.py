"""The cost of one series' path, and a Gauss-Newton step on it."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ...engine.driver import WORTH_A_CALL, Scan, Stretch
from ...timeline.excerpt import one_series
from ..kalman.layout import StateLayout
from .information import CLOSING, WHOLE, as_equations
from .passes import PassFilter
from .rollout import SUMS
from .start import Start
from .terms import GAUSSIAN

FREELY = 1e3  # times the motion's noise, at which shocks cost next to nothing


class Path(NamedTuple):
    """`states` has the start, and then each row. A guess has no cost, and may have gaps where it defies the motion."""

    states: np.ndarray
    shocks: np.ndarray
    cost: Any = math.inf
    penalty: Any = 0.0  # the part of the cost that comes from constraints
    freedom: Any = 0.0  # the degrees of it in twice the cost, if the model is right
    baseline: Any = 0.0  # the part of the cost that densities have however well they fit

    def of(self, series: int) -> Path:
        """One of a block's."""
        return Path(*[part[series] for part in self])


class Problem:
    """One series of a scan of a `PassFilter`, from the filter's state `prior`.

    These may be changed between searches: the `weights` of each channel's readings, the `scales` on each row's process
    noise, and `gated_df`, by which a gated sensor can be given heavy tails. `spread` is each component's usual spread.

    Given a slice of series, it sweeps and rolls them together, and each part of a `Path` leads with their axis.
    """

    about: np.ndarray  # see `sweep`

    def __init__(self, scan: Scan, series: int | slice, prior: np.ndarray | Start) -> None:
        assert isinstance(scan.filter, PassFilter)
        self.scan, self.rows = scan, scan.timeline.rows
        self.block = series if isinstance(series, slice) else slice(series, series + 1)
        self.count = count = self.block.stop - self.block.start
        self.lead = (count,) if isinstance(series, slice) else ()
        self.filter, self.structure, self.space = scan.filter, scan.filter.structure, scan.filter.space
        self.start = prior if isinstance(prior, Start) else Start(self.filter.kalman.layout, prior)
        self.spread = np.zeros(self.space.dims)
        self.softness, self.gated_df, self.passes = 1.0, GAUSSIAN, 0
        self.patience = 1.0  # that of a `Flow`
        shapes = self.filter.row_outputs("sweep")
        self.policy, self.limits = (np.zeros((count, self.rows, *shapes[name])) for name in ("policy", "limits"))
        self.scales = np.ones(self.rows)
        self.readings = [np.ones_like(each) for each in scan.by_channel(count)]
        self.state = np.zeros((count, self.structure.layout.size))
        self.fields = self.structure.layout.split(self.state.reshape(*self.lead, -1))
        length = scan.tile_rows if self.filter.has_fixed_cost else min(scan.tile_rows, WORTH_A_CALL)
        self.stretches = [Stretch(low, min(low + length, self.rows), None) for low in range(0, self.rows, length)]
        partition = self.structure.partition
        self.order = 2 + np.argsort([*partition.static, *partition.moving])

    def copies(self, start: Start) -> Problem:
        """A block of this one series, as it is now weighted, with one for each of a start's means."""
        timeline, count = self.scan.timeline, len(start.mean)
        timeline = timeline if timeline.series == 1 else one_series(timeline, self.block.start)
        block = Problem(Scan(self.filter, timeline, "sweep", start.mean), slice(0, count), start)
        block.spread, block.gated_df, block.scales = self.spread, self.gated_df, self.scales
        block.readings = [each.repeat(count, axis=0) for each in self.readings]
        return block

    @property
    def weights(self) -> list[np.ndarray]:
        return [each[0, :, 0] for each in self.readings]

    @property
    def final_weights(self) -> list[np.ndarray]:
        """As the last sweep used them, with those of heavy tails."""
        return [each[0, :, 1] for each in self.readings]

    def weights_at(self, path: Path) -> list[np.ndarray]:
        """How much each reading counts on a path."""
        if not any(map(self.filter.kalman.may_doubt, self.filter.kalman.sensors)):
            return self.weights
        self.sweep(path)
        return self.final_weights

    @property
    def misfits(self) -> list[np.ndarray]:
        """Each reading's squared error in deviations of its noise, at the path of the last sweep."""
        return [each[0, :, 2] for each in self.readings]

    def misfit_cost(self, path: Path) -> Any:
        """Its cost but for the prior's part."""
        return path.cost - self.start.cost(path.states[..., 0, :])

    def scale_by(self, states: np.ndarray, last: np.ndarray) -> None:
        """Set the `spread`, if anything reads it, from a filter's path and its last state."""
        if self.structure.has_exact_terms or self.filter.pool.opaque:
            self.spread = usual_spread(self.filter.kalman.layout, states, last)

    def guess(self, states: np.ndarray) -> Path:
        """From the start and a state for each row. What cannot move between two rows takes the later one's value."""
        timeline, static = self.scan.timeline, self.structure.partition.static
        t, start = (each[self.block] if len(each) > 1 else each for each in (timeline.t, timeline.start))
        states = states.reshape(self.count, self.rows + 1, -1)
        moves = np.ones((self.count, self.rows + 1), bool)  # on leaving each state
        moves[:, 0], moves[:, 1:-1] = t[:, 0] > start, t[:, 1:] > t[:, :-1]
        moves[:, :-1] &= self.filter.motion_arguments is not None
        latest = np.minimum.accumulate(np.where(moves, np.arange(self.rows + 1), self.rows)[:, ::-1], axis=1)[:, ::-1]
        states = states[np.arange(self.count)[:, None], latest]
        if static:
            sources = self.space.sources()
            still = [i for component in static for i in sources[component]]
            states[..., still] = states[:, -1:, still]
        shocks = np.zeros((*self.lead, self.rows, self.structure.partition.shocks))
        return Path(states if self.lead else states[0], shocks)

    def retrace(self, states: np.ndarray) -> Path:
        """A guess with the shocks that lead through these states, which the motion must be able to take.

        Otherwise gaps are closed at the least cost, which near a fork can lead another way.
        """
        scales, guess = self.scales, self.guess(states)
        self.scales = scales * FREELY**2
        path = self.roll(guess, self.sweep(guess), 0.0)
        self.scales = scales
        return Path(path.states, path.shocks * FREELY) if path.cost < math.inf else guess

    def _arrays(self, path: Path) -> list[np.ndarray]:
        states, shocks, about = (x if self.lead else x[None] for x in (path.states, path.shocks, self.about))
        scales = self.scales[None, :, None] if self.count == 1 else self.scales[None, :, None].repeat(self.count, 0)
        return [states[:, :-1], states[:, 1:], shocks, scales, about[:, :-1], self.policy, self.limits]

    def sweep(self, path: Path, about: np.ndarray | None = None) -> np.ndarray:
        """Linearise about a path. Returns the start's steps, which are NaN if the model breaks down there.

        Until the next sweep, the motion's noise is that at the path's states, or at those `about`.
        """
        self.about = path.states if about is None else about
        fields, arrays = self.fields, [*self._arrays(path), *self.readings]
        self.state[:] = 0.0
        fields["softness"][()], fields["spread"][:] = self.softness, self.spread
        fields["gated_df"][()], fields["patience"][()] = self.gated_df, self.patience
        for stretch in reversed(self.stretches):
            self.scan.call("sweep", self.block, self.state, stretch, arrays)
        self.passes += 1
        with np.errstate(all="ignore"):
            rows = as_equations(fields)
            rows[~np.isfinite(rows.sum(axis=(-1, -2)))] = np.nan
            return self.start.steps(path.states[..., 0, :], rows[..., :2], rows[..., self.order])

    def roll(self, path: Path, steps: np.ndarray, length: float | np.ndarray) -> Path:
        """The path that so much of the last sweep's step leads to. A length of zero only closes the gaps."""
        share = length[:, None] if isinstance(length, np.ndarray) else length
        step = (1 - share) * steps[..., CLOSING, :] + share * steps[..., WHOLE, :]
        return self._roll(path, self.space.canonical(self.space.plus(path.states[..., 0, :].T, step.T)).T, length)

    def coast(self, start: np.ndarray) -> Path:
        """A guess: where the motion takes a start, with no shocks."""
        self.policy[:] = 0.0
        shocks = np.zeros((*self.lead, self.rows, self.structure.partition.shocks))
        still = Path(start[..., None, :].repeat(self.rows + 1, axis=-2), shocks)
        self.about = still.states
        return Path(*self._roll(still, start, 0.0)[:2])

    def _roll(self, path: Path, start: np.ndarray, length: float | np.ndarray) -> Path:
        fields, states, shocks = self.fields, np.empty(path.states.shape), np.empty(path.shocks.shape)
        states[..., 0, :] = fields["x"][:] = start
        fields["length"][()], fields["gated_df"][()], fields["patience"][()] = length, self.gated_df, self.patience
        for name in SUMS:
            fields[name][()] = 0.0
        written = [x if self.lead else x[None] for x in (states[..., 1:, :], shocks)]
        arrays = [*self._arrays(path), *written, *self.readings]
        for stretch in self.stretches:
            self.scan.call("roll", self.block, self.state, stretch, arrays)
        cost = 0.5 * fields["cost"] + self.start.cost(start) + 0.0 * fields["x"].sum(axis=-1)
        freedom = fields["count"] - self.start.unknowns
        return Path(states, shocks, np.fmin(cost, math.inf), 0.5 * fields["penalty"], freedom, 0.5 * fields["baseline"])


def usual_spread(layout: StateLayout, states: np.ndarray, last: np.ndarray) -> np.ndarray:
    """A scale for each component: how far a path moves in a row, and how unsure a filter is at its end."""
    space, steps = layout.space, states[:: 1 + len(states) // 64]
    moves = np.array([space.minus(b, a) for a, b in pairwise(steps)]).reshape(-1, space.dims)
    variances = layout.variances(last) + (moves**2).sum(axis=0) / len(states) / (1 + len(states) // 64)
    return np.nan_to_num(np.sqrt(variances)) + 1e-9 * space.magnitudes(last[layout.mean]) + 1e-50
