"""The cost of one series' path, and a Gauss-Newton step on it."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ...engine.driver import WORTH_A_CALL, Scan, Stretch
from ...model.space import Space
from ..kalman.layout import StateLayout
from .information import CLOSING, WHOLE, as_equations
from .passes import PassFilter
from .terms import GAUSSIAN

DAMPING = 1e-6  # on an unknown start, beside its largest slope. It picks the shortest of steps that fit equally well


class Path(NamedTuple):
    """`states` has the start, and then each row. A guess has no cost, and may have gaps where it defies the motion."""

    states: np.ndarray
    shocks: np.ndarray
    cost: float = math.inf
    penalty: float = 0.0  # the part of the cost that comes from constraints
    freedom: float = 0.0  # the degrees of it in twice the cost, if the model is right


class Start:
    """The prior of a filter's state, x = mean ⊞ U z, as terms in z."""

    def __init__(self, layout: StateLayout, state: np.ndarray) -> None:
        space = self.space = layout.space
        self.mean, weights = state[layout.mean], state[layout.weights]
        self.columns = np.tril(state[layout.columns].reshape(space.dims, -1), -1) + np.eye(space.dims)
        self.inverse = np.linalg.inv(self.columns.T) if state[layout.columns].any() else self.columns
        self.stds = np.sqrt(weights)
        self.is_unknown = np.isinf(weights)
        self.is_fixed = self.stds <= 1e-12 * magnitudes(space, self.mean) + 1e-75
        self.precisions = np.where(self.is_fixed, 0.0, 1 / np.where(self.is_fixed, 1.0, self.stds))

    def z(self, x: np.ndarray) -> np.ndarray:
        return self.inverse @ self.space.minus(x, self.mean)

    def cost(self, x: np.ndarray) -> float:
        errors = self.z(x) * self.precisions
        return 0.5 * (errors @ errors)

    def steps(self, x: np.ndarray, rights: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """The least-squares steps from x, by right-hand side, given equations slopes δ ≈ rights beside the prior's."""
        z, free, slopes = self.z(x), ~self.is_fixed, slopes @ self.columns.T
        moves, size = np.outer(-z, [1.0, 1.0]), np.count_nonzero(free)
        if size < len(z):
            rights, slopes = rights - slopes[:, self.is_fixed] @ moves[self.is_fixed], slopes[:, free]
        precisions, unknown = self.precisions[free], self.is_unknown[free]
        system = np.zeros((len(z) + size, size + 2))
        system[size:, :size], system[size:, size:] = slopes, rights
        system[:size, size + WHOLE] = -z[free] * precisions
        if unknown.any():
            precisions = np.where(unknown, DAMPING * abs(slopes[:, unknown]).max() + 1e-150, precisions)
        system[:size].flat[:: size + 3] = precisions
        if size:
            triangle = np.asarray(np.linalg.qr(system, mode="r"))[:size]
            moves[free] = np.linalg.solve(triangle[:, :size], triangle[:, size:])
        return moves.T @ self.columns


def magnitudes(space: Space, x: np.ndarray) -> np.ndarray:
    """For each error component, the size of the numbers that hold it."""
    if space.size == space.dims:
        return abs(x)
    return np.array([abs(x[span[0]]) if len(span) == 1 else 1.0 for span in space.sources()])


class Problem:
    """One series of a scan of a `PassFilter`, from the filter's state `prior`.

    These may be changed between searches: the `weights` of each channel's readings, the `scales` on each row's process
    noise, and `gated_df`, by which a gated sensor can be given heavy tails. `spread` is each component's usual spread.
    """

    def __init__(self, scan: Scan, series: int, prior: np.ndarray) -> None:
        assert isinstance(scan.filter, PassFilter)
        self.scan, self.block, self.rows = scan, slice(series, series + 1), scan.timeline.rows
        self.filter, self.structure, self.space = scan.filter, scan.filter.structure, scan.filter.space
        self.start = Start(self.filter.kalman.layout, prior)
        self.spread = np.zeros(self.space.dims)
        self.softness, self.gated_df, self.passes = 1.0, GAUSSIAN, 0
        shapes, lineup = self.filter.row_outputs("sweep"), scan.lineup
        self.policy, self.limits = (np.zeros((1, self.rows, *shapes[name])) for name in ("policy", "limits"))
        self.scales = np.ones(self.rows)
        self.readings = [
            np.ones((1, lineup.offsets(each)[-1], self.filter.reading_output("sweep", lineup.names[each.numbers[0]])))
            for each in lineup.wiring.channels
        ]
        self.state = np.zeros((1, self.structure.layout.size))
        self.fields = self.structure.layout.split(self.state[0])
        length = scan.tile_rows if self.filter.has_fixed_cost else min(scan.tile_rows, WORTH_A_CALL)
        self.stretches = [Stretch(low, min(low + length, self.rows), None) for low in range(0, self.rows, length)]
        partition = self.structure.partition
        self.order = 2 + np.argsort([*partition.static, *partition.moving])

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

    def scale_by(self, states: np.ndarray, last: np.ndarray) -> None:
        """Set the `spread`, if anything reads it, from a filter's path and its last state."""
        if self.structure.has_exact_terms or self.filter.pool.opaque:
            self.spread = usual_spread(self.filter.kalman.layout, states, last)

    def guess(self, states: np.ndarray) -> Path:
        """From the start and a state for each row. What cannot move between two rows takes the later one's value."""
        timeline, static = self.scan.timeline, self.structure.partition.static
        t = timeline.t[self.block.start % len(timeline.t)]
        times = np.append(timeline.start[self.block.start % len(timeline.start)], t)
        if self.filter.motion_arguments is None:
            times[:] = 0.0
        states = states[np.searchsorted(times, times, "right") - 1]
        if static:
            sources = self.space.sources()
            still = [i for component in static for i in sources[component]]
            states[:, still] = states[-1, still]
        return Path(states, np.zeros((self.rows, self.structure.partition.shocks)))

    def _arrays(self, path: Path) -> list[np.ndarray]:
        states = path.states[None]
        return [states[:, :-1], states[:, 1:], path.shocks[None], self.scales[None, :, None], self.policy, self.limits]

    def sweep(self, path: Path) -> np.ndarray | None:
        """Linearise about a path. Returns the start's steps, or None if the model breaks down there."""
        fields, arrays = self.fields, [*self._arrays(path), *self.readings]
        self.state[:] = 0.0
        fields["softness"][()], fields["gated_df"][()], fields["spread"][:] = self.softness, self.gated_df, self.spread
        for stretch in reversed(self.stretches):
            self.scan.call("sweep", self.block, self.state, stretch, arrays)
        self.passes += 1
        rows = as_equations(fields)
        if not math.isfinite(rows.sum()):
            return None
        return self.start.steps(path.states[0], rows[:, :2], rows[:, self.order])

    def roll(self, path: Path, steps: np.ndarray, length: float) -> Path:
        """The path that so much of the last sweep's step leads to. A length of zero only closes the gaps."""
        step = steps[CLOSING] + length * (steps[WHOLE] - steps[CLOSING])
        return self._roll(path, self.space.canonical(self.space.plus(path.states[0], step)), length)

    def coast(self, start: np.ndarray) -> Path:
        """A guess: where the motion takes a start, with no shocks."""
        self.policy[:] = 0.0
        still = Path(np.tile(start, (self.rows + 1, 1)), np.zeros((self.rows, self.structure.partition.shocks)))
        return Path(*self._roll(still, start, 0.0)[:2])

    def _roll(self, path: Path, start: np.ndarray, length: float) -> Path:
        fields, states, shocks = self.fields, np.empty(path.states.shape), np.empty(path.shocks.shape)
        states[0] = fields["x"][:] = start
        fields["length"][()], fields["gated_df"][()] = length, self.gated_df
        fields["cost"][()] = fields["penalty"][()] = fields["count"][()] = 0.0
        arrays = [*self._arrays(path), states[None, 1:], shocks[None], *self.readings]
        for stretch in self.stretches:
            self.scan.call("roll", self.block, self.state, stretch, arrays)
        cost = 0.5 * fields["cost"].item() + self.start.cost(start) + 0.0 * fields["x"].sum()
        count = fields["count"].item() - np.count_nonzero(self.start.is_unknown)
        return Path(states, shocks, cost if cost < math.inf else math.inf, 0.5 * fields["penalty"].item(), count)


def usual_spread(layout: StateLayout, states: np.ndarray, last: np.ndarray) -> np.ndarray:
    """A scale for each component: how far a path moves in a row, and how unsure a filter is at its end."""
    space, steps = layout.space, states[:: 1 + len(states) // 64]
    moves = np.array([space.minus(b, a) for a, b in pairwise(steps)]).reshape(-1, space.dims)
    weights, columns = last[layout.weights], last[layout.columns].reshape(space.dims, -1)
    variances = np.where(np.isinf(weights), 0.0, weights) @ (np.tril(columns, -1) + np.eye(space.dims)) ** 2
    variances += (moves**2).sum(axis=0) / len(states) / (1 + len(states) // 64)
    return np.nan_to_num(np.sqrt(variances)) + 1e-9 * magnitudes(space, last[layout.mean]) + 1e-50
