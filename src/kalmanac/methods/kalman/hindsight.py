"""The smoother's passes under a gate or heavy tails: it starts from the filter's verdicts, and goes on until they hold.

Where the filter followed a jump, its prediction's variance was too small by the factor of its surprise. The process
noise over the whole gap since the last believed reading is raised by that factor, so the end of an outage is reached
smoothly. What that leaves unexplained is a true jump, and is taken at its first reading.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ...compiler import memory
from ...engine.channels import Lineup
from ...engine.driver import Outputs, Scan, Stretch
from .doubt import DOCKET, WILD
from .filter import KalmanFilter
from .verdicts import Docket, Verdicts

WORTH_KEEPING = 32  # states, past which to filter a row again takes longer than to touch fresh memory for its record
MOST_REVISIONS = 6

Again = Callable[[np.ndarray, Stretch], None]  # see `Scan.backward`


class KalmanScan(Scan):
    filter: KalmanFilter

    def room(self, outputs: Outputs) -> int:
        return super().room(outputs) * (2 if self.filter.space.dims > WORTH_KEEPING else 1)

    def smooth(self, block: slice, states: np.ndarray, outputs: Outputs) -> None:
        if not any(map(self.filter.may_doubt, self.filter.sensors)):
            return super().smooth(block, states, outputs)
        passes = _Passes(self, block, states, self.room(outputs))
        verdicts = Verdicts(self.timeline, passes.dockets, set(self.filter.gates))
        if verdicts.jumps:
            _settle_jumps(passes, verdicts)
        for _ in range(MOST_REVISIONS if verdicts.jumps or self.filter.gate else 0):
            passes.judge()
            if not verdicts.revise().any():
                break
            passes.record()
        for _ in self.backward(block, passes.finals, passes.stretches, outputs, passes.again):
            pass


def blank_dockets(
    filter: KalmanFilter, lineup: Lineup, count: int
) -> tuple[list[np.ndarray], dict[str | None, Docket]]:
    """For so many series: an array for each channel that may be doubted, and its fields by sensor."""
    arrays: list[np.ndarray] = []
    dockets: dict[str | None, Docket] = {}
    for channel in lineup.wiring.channels:
        names, offsets = [lineup.names[number] for number in channel.numbers], lineup.offsets(channel)
        if filter.may_doubt(names[0]):
            arrays.append(memory.empty(count, offsets[-1], DOCKET.size))
            arrays[-1][:] = 0.0
            dockets |= dict(zip(names, map(DOCKET.split, np.split(arrays[-1], offsets[1:-1], axis=1)), strict=True))
    return arrays, {name: dockets[name] for name in lineup.timeline.feeds if name in dockets}


def judge(
    scan: Scan,
    block: slice,
    finals: np.ndarray,
    stretches: list[Stretch],
    arrays: Outputs,
    again: Again,
) -> None:
    """Go back over a forward pass for each reading's hindsight, and leave that pass's records as they are."""
    judging = copy.copy(scan)
    judging.task = "judge"
    copies = [replace(each, checkpoint=copy.copy(each.checkpoint)) for each in stretches]
    for _ in judging.backward(block, finals, copies, arrays, again):
        judging.is_cancelled = scan.is_cancelled


class _Passes:
    """A block's latest forward pass. The first is the filter, which leaves its last `states`, with its likelihood."""

    def __init__(self, scan: KalmanScan, block: slice, states: np.ndarray, room: int) -> None:
        self.scan, self.block, self.room, self.start = scan, block, room, states.copy()
        self.arrays, self.dockets = blank_dockets(scan.filter, scan.lineup, len(states))
        self.scales = np.ones((len(states), scan.timeline.rows))  # on each row's process noise
        self.given = [self.scales[..., None], *self.arrays]
        self.finals, self.stretches = states, scan.record(block, states, room, self.given)

    def record(self) -> None:
        self.stretches.clear()
        self.finals = self.start.copy()
        self.stretches = self.scan.record(self.block, self.finals, self.room, self.given)

    def again(self, states: np.ndarray, stretch: Stretch) -> None:
        self.scan.call("record", self.block, states, stretch, self.given)

    def judge(self) -> None:
        judge(self.scan, self.block, self.finals, self.stretches, self.arrays, self.again)


def _settle_jumps(passes: _Passes, verdicts: Verdicts) -> None:
    """Try each jump without its suspects. If that does away with it, those that still do not fit stay out."""
    before = {name: docket["verdict"].copy() for name, docket in passes.dockets.items()}
    for name, jumps in verdicts.jumps.items():
        passes.dockets[name]["verdict"][jumps.suspect_places()] = WILD
    passes.record()
    passes.judge()
    lasting = verdicts.lasting()
    for name, jumps in verdicts.jumps.items():
        docket, is_gone = passes.dockets[name], ~np.isin(jumps.numbers, lasting)
        is_wild, tried = docket["hindsight"] > docket["limit"], jumps.suspect_places(is_gone)
        docket["verdict"][:] = before[name]
        docket["verdict"][tried] = np.where(is_wild[tried], WILD, before[name][tried])
        is_real = ~(is_gone & (jumps.of_suspects(is_wild) == 1).any(axis=1))
        for i in np.flatnonzero(is_real & (jumps.gap[0] < jumps.gap[1])):
            gap = passes.scales[jumps.series[i], jumps.gap[0][i] : jumps.gap[1][i] + 1]
            np.maximum(gap, jumps.surprise[i], out=gap)
    passes.record()
