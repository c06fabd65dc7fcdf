"""A timeline's arrays as the arguments of a scan: lined up by the driver, and declared in the same order."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from ..compiler.graph import INT
from ..compiler.interpreter import Executor
from ..compiler.program import View
from ..model.model import CLOCK
from ..timeline.timeline import Feed, Timeline
from .fields import Shape
from .filter import Filter

WORTH_SHARING = 4  # copies of a sensor's code that are saved, from which a loop over the sensors takes their place


class Input(NamedTuple):
    name: str
    shape: Shape
    is_own: bool = False  # whether it has a row for each reading, and not for each row of the timeline


class Channel(NamedTuple):
    """The readings of one sensor, or of several of one kind, end to end."""

    numbers: tuple[int, ...]  # of the sensors in the model
    size: int  # of a reading
    is_streamed: bool  # whether a row may have any number of a sensor's readings, and not exactly one
    inputs: tuple[Input, ...]


class Wiring(NamedTuple):
    """All that a scan's code depends on in a timeline. `drives` are the motion's inputs, or None if it has none."""

    drives: tuple[Input, ...] | None
    channels: tuple[Channel, ...]
    order: tuple[int, ...]  # the numbers of the sensors, as their readings of one row are taken


class Lineup:
    """The arrays that lead with an axis of series, and those that all series share."""

    def __init__(self, filter: Filter, timeline: Timeline, constants: np.ndarray) -> None:
        self.timeline, self.names = timeline, list(filter.model.sensors)
        self.by_series = [timeline.t, timeline.start, constants]
        self.shared: list[np.ndarray] = []
        drives = None
        if filter.motion_arguments is not None:
            drives = _inputs(filter.motion_arguments, timeline.inputs, {})
            for name, _, _ in drives:
                self.by_series.append(timeline.inputs[name])
        forms = []
        for sensor, feed in timeline.feeds.items():
            asked = filter.sensor_arguments[sensor]
            inputs = _inputs(asked, timeline.inputs, feed.inputs) if asked else ()
            forms.append(((self.names.index(sensor),), feed.values.shape[2], feed.bounds is not None, inputs))
        may_share = len(forms) > WORTH_SHARING and filter.shares_sensors
        kinds = tuple(map(filter.kind, timeline.feeds)) if may_share else None
        self.wiring = _wiring(drives, tuple(forms), kinds)
        for channel in self.wiring.channels:
            self._add(channel)

    def feeds(self, channel: Channel) -> list[Feed]:
        return [self.timeline.feeds[self.names[number]] for number in channel.numbers]

    def offsets(self, channel: Channel) -> list[int]:
        """Where each sensor's readings begin in a channel, and then where the last one's end."""
        return list(accumulate((feed.values.shape[1] for feed in self.feeds(channel)), initial=0))

    def by_sensor(self, arrays: Sequence[np.ndarray]) -> dict[str | None, np.ndarray]:
        """Each sensor's part of its channel's array, (S, R, ...), as a view."""
        found = {}
        for channel, array in zip(self.wiring.channels, arrays, strict=True):
            for number, (low, high) in zip(channel.numbers, pairwise(self.offsets(channel)), strict=True):
                found[self.names[number]] = array[:, low:high]
        return {name: found[name] for name in self.timeline.feeds}

    def locate(self, sensor: int, index: int) -> tuple[int, int]:
        """The row of a channel's reading, and its number among its sensor's."""
        channel = next(each for each in self.wiring.channels if sensor in each.numbers)
        reading = index - self.offsets(channel)[channel.numbers.index(sensor)]
        return int(self.timeline.feeds[self.names[sensor]].rows_of(reading)), reading

    def _add(self, channel: Channel) -> None:
        feeds = self.feeds(channel)
        self.by_series.append(feeds[0].values if len(feeds) == 1 else _joined([feed.values for feed in feeds]))
        for name, _, is_own in channel.inputs:
            self.by_series.append(_joined([x.inputs[name] for x in feeds]) if is_own else self.timeline.inputs[name])
        if channel.is_streamed:
            bounds = np.array([feed.bounds for feed in feeds])
            bounds += np.array(self.offsets(channel))[:-1, None]
            self.shared += [bounds[:, :-1].T, bounds[:, 1:].T]


def _inputs(names: tuple[str, ...], by_row: dict[str, np.ndarray], own: dict[str, np.ndarray]) -> tuple[Input, ...]:
    inputs: tuple[Input, ...] = ()
    for name in names:
        if name not in CLOCK:
            inputs += (Input(name, (own if name in own else by_row)[name].shape[2:], name in own),)
    return inputs


@lru_cache(256)
def _wiring(drives: tuple[Input, ...] | None, forms: tuple[Any, ...], kinds: tuple[Hashable, ...] | None) -> Wiring:
    """`forms` has the fields of each sensor's own channel, and `kinds` is given if those may be joined."""
    channels = [Channel(*form) for form in forms]
    groups: dict[Hashable, Channel] = {}
    for channel, kind in zip(channels, kinds or (), strict=False):
        key = kind, *channel[1:]
        groups[key] = channel._replace(numbers=(groups[key].numbers if key in groups else ()) + channel.numbers)
    is_shared = kinds and len(channels) - len(groups) >= WORTH_SHARING
    return Wiring(drives, tuple(groups.values() if is_shared else channels), tuple(x.numbers[0] for x in channels))


def _joined(arrays: list[np.ndarray]) -> np.ndarray:
    if len(arrays) == 1:
        return arrays[0]
    series = max(map(len, arrays))
    return np.concatenate([np.broadcast_to(x, (series, *x.shape[1:])) for x in arrays], axis=1)


class ChannelViews(NamedTuple):
    channel: Channel
    axis: str  # of its readings
    values: View
    inputs: list[View]
    bounds: list[View]  # if it is streamed: the first and the end of the readings, by row and by sensor


class TimelineViews:
    """A `Lineup` inside a program."""

    def __init__(self, p: Executor, wiring: Wiring, constants: int) -> None:
        self.t, self.start = p.array("t", ("series", "rows")), p.array("start", ("series",))
        self.constants = p.array("constants", ("series", constants))
        self.drives = {
            name: p.array(f"drive{i}", ("series", "rows", *shape))
            for i, (name, shape, _) in enumerate(wiring.drives or ())
        }
        self.channels = []
        for i, channel in enumerate(wiring.channels):
            axis = f"readings{i}" if channel.is_streamed or len(channel.numbers) > 1 else "rows"
            values = p.array(f"y{i}", ("series", axis, channel.size))
            inputs = [
                p.array(f"input{i}_{j}", ("series", axis if is_own else "rows", *shape))
                for j, (_, shape, is_own) in enumerate(channel.inputs)
            ]
            self.channels.append(ChannelViews(channel, axis, values, inputs, []))
        for i, each in enumerate(self.channels):
            for end in range(2 * each.channel.is_streamed):
                each.bounds.append(p.array(f"bound{i}_{end}", ("rows", f"sensors{i}"), kind=INT))
