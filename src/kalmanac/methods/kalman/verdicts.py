"""The smoother's verdicts on a block of series: which readings are wild, and where the filter followed a jump."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...timeline.timeline import Timeline
from .doubt import FOLLOWED, SOUND, WILD
from .recovery import CONFIRMS, OPENS

SUSPECTS = 3  # readings before a jump. If the filter believed a wild one, the jump may be no more than its way back
NEIGHBOURS = 2  # on either side. A wild reading makes these look wild too, so only the worst is left out at a time
MARGIN = 2.0  # times the limit, by which a revised verdict must be wrong to change again. Else near ones go to and fro

Docket = dict[str, np.ndarray]  # the fields of `doubt.DOCKET`, each (S, R)
Places = tuple[np.ndarray, np.ndarray]  # series and readings


class Jumps(NamedTuple):
    """Those that one sensor's reading opened."""

    series: np.ndarray
    first: np.ndarray  # that reading
    numbers: np.ndarray  # of their challenges
    suspects: np.ndarray  # (jumps, SUSPECTS): the readings that were believed before each, last first, or else -1
    gap: tuple[np.ndarray, np.ndarray]  # the first and the last row that was moved into since the last of those
    surprise: np.ndarray  # the filter's NIS, for each component of the first reading

    def of_suspects(self, field: np.ndarray) -> np.ndarray:
        """Their entries of a docket's field, or NaN."""
        return np.where(self.suspects < 0, np.nan, field[self.series[:, None], self.suspects])

    def suspect_places(self, chosen: np.ndarray | bool = True) -> Places:
        jumps, ranks = np.nonzero((self.suspects >= 0) & np.reshape(chosen, (-1, 1)))
        return self.series[jumps], self.suspects[jumps, ranks]


class Verdicts:
    """They begin as the filter's, with the readings that it came to follow as well. They change in the `dockets`."""

    def __init__(self, timeline: Timeline, dockets: dict[str | None, Docket], gated: set[str | None]) -> None:
        self.timeline, self.dockets, self.gated = timeline, dockets, gated
        for name, docket in dockets.items():
            docket["verdict"][:] = np.where(docket["nis"] > docket["limit"], WILD, SOUND) if name in gated else SOUND
        self.is_revised = False
        self.followed: dict[str | None, tuple[Places, np.ndarray]] = {}  # and the number of each one's challenge
        self.jumps: dict[str | None, Jumps] = {}
        self._find_jumps()
        self._surprises = {name: dockets[name]["nis"][places] for name, (places, _) in self.followed.items()}

    def _find_jumps(self) -> None:
        """A challenge may run across sensors, so its readings are put in the order in which they were taken."""
        if not any(docket["part"].max(initial=0) == CONFIRMS for docket in self.dockets.values()):
            return
        places = {name: np.nonzero(docket["part"]) for name, docket in self.dockets.items()}
        parts = np.concatenate([self.dockets[name]["part"][own] for name, own in places.items()])
        series = np.concatenate([own[0] for own in places.values()])
        order = np.lexsort(
            [np.concatenate([self.timeline.feeds[name].rows_of(own[1]) for name, own in places.items()]), series]
        )
        numbers = np.empty(len(order), int)
        numbers[order] = np.cumsum((parts[order] == OPENS) | (np.diff(series[order], prepend=0) != 0))
        adopted, ends = numbers[parts == CONFIRMS], np.cumsum([len(own[0]) for own in places.values()])
        for (name, own), its_numbers in zip(places.items(), np.split(numbers, ends[:-1]), strict=True):
            is_followed = np.isin(its_numbers, adopted)
            followed = own[0][is_followed], own[1][is_followed]
            self.dockets[name]["verdict"][followed] = FOLLOWED
            self.followed[name] = followed, its_numbers[is_followed]
            self.jumps[name] = self._opened_by(name)

    def _opened_by(self, name: str | None) -> Jumps:
        docket, (places, numbers) = self.dockets[name], self.followed[name]
        opens, length = docket["part"][places] == OPENS, docket["part"].shape[1]
        series, first = places[0][opens], places[1][opens]
        is_believed = (docket["limit"] > 0) & (docket["nis"] <= docket["limit"]) | (docket["verdict"] == FOLLOWED)
        believed = np.append(-1, np.flatnonzero(is_believed))
        ranks = np.searchsorted(believed, series * length + first)[:, None] - 1 - np.arange(SUSPECTS)
        suspects = np.maximum(believed[np.maximum(ranks, 0)] - (series * length)[:, None], -1)
        since = np.where(suspects[:, 0] < 0, 0, self.timeline.feeds[name].rows_of(suspects[:, 0]) + 1)
        surprise = docket["nis"][series, first] / self.timeline.feeds[name].values.shape[2]
        return Jumps(
            series, first, numbers[opens], suspects, (since, self.timeline.feeds[name].rows_of(first)), surprise
        )

    def doubted(self) -> np.ndarray:
        """The numbers of the challenges with a followed reading that is past its limit in hindsight."""
        return self._challenges_past("hindsight", lambda name, limits: limits)

    def lasting(self) -> np.ndarray:
        """The same for a new forward pass. A reading must keep a good part of its surprise, and not just be unlucky."""
        return self._challenges_past("nis", lambda name, limits: np.sqrt(limits * self._surprises[name]))

    def _challenges_past(self, field: str, bar: Callable[[str | None, np.ndarray], np.ndarray]) -> np.ndarray:
        found = []
        for name, (places, numbers) in self.followed.items():
            docket = self.dockets[name]
            found.append(numbers[docket[field][places] > bar(name, docket["limit"][places])])
        return np.concatenate(found)

    def revise(self) -> np.ndarray:
        """By hindsight. Returns whether each series has changed."""
        changed = []
        for docket in self.dockets.values():
            verdict, hindsight = docket["verdict"], docket["hindsight"]
            margin = MARGIN if self.is_revised else 1.0
            is_out = verdict == WILD
            is_wrong = np.where(is_out, margin * hindsight <= docket["limit"], hindsight > margin * docket["limit"])
            series, readings = np.divmod(np.flatnonzero(is_wrong), verdict.shape[1])
            near = np.clip(readings[:, None] + np.arange(-NEIGHBOURS, NEIGHBOURS + 1), 0, verdict.shape[1] - 1)
            rivals = np.where(verdict[series[:, None], near] == SOUND, hindsight[series[:, None], near], 0.0)
            is_worst = (hindsight[series, readings] >= rivals.max(axis=1)) & (verdict[series, readings] == SOUND)
            changes = is_worst | is_out[series, readings]
            verdict[series[changes], readings[changes]] = np.where(is_worst[changes], WILD, SOUND)
            changed.append(np.bincount(series[changes], minlength=len(verdict)) > 0)
        self.is_revised = True
        return np.any(changed, axis=0)
