"""The size of a column's noise along the series, before any model is fitted. Arrays are (T,), of readings only."""

from typing import NamedTuple

import numpy as np
import polars as pl

from ...compiler.cache import kernel
from ...compiler.graph import call, maximum, select
from ...compiler.program import Program
from .batch import bounds, ends, known_sum, pieces, places, so_far, starts, within
from .causal import MEDIAN_SIZE
from .lanes import summed, unstored
from .robust import WeightedReadings, off_chord

_LEVELS = 1.5 ** np.arange(-12.0, 20.0)  # that the scatter may have, over the usual one
_DRIFT, _LEAP = 0.01, 0.003  # the chance in a row that it moves to a level beside its own, and to any
_WILD = 0.02  # the share of rows that a spike or a step takes off their chord
_FINEST = 0.01  # of the usual scatter: readings that agree exactly are taken to have this much
_FEW_ROWS, _USUAL_ROWS = 10, 1000
_FADE = 0.8  # in a row


class Scatter(NamedTuple):
    """Deviations: the white noise that would put readings as far off the chord of their neighbours as those nearby are,
    the least that it is taken to be, and what it may hide in rows that have only just come to rest.
    """

    size: np.ndarray
    least: np.ndarray
    hidden: np.ndarray


def local_scatter(readings: WeightedReadings, least: np.ndarray, causal: bool) -> Scatter:
    """It is a Markov chain on a ladder of levels, so it may creep, leap or stay for good."""
    track = readings.track
    off = off_chord(readings)
    moves = np.where(off > 1e-3 * least, off / MEDIAN_SIZE[1], np.nan)
    if causal:
        usual = within(track, moves, lambda value: value.rolling_median(_USUAL_ROWS, min_samples=1).forward_fill())
    else:
        usual = np.full(len(off), pl.Series(moves, nan_to_null=True).median() or 0.0)
        off = np.roll(off, -1)
    usual = np.fmax(usual, least)
    is_idle = _are_idle(off / least, usual / least, track, causal)
    least = np.maximum(least, _FINEST * usual)
    is_beside = np.any([np.roll(is_idle, rows) for rows in range(0 if causal else -2, 3)], axis=0)
    if not causal:
        is_idle |= np.roll(is_idle, 1) | np.roll(is_idle, -1)  # the ends of their chords
    rows = np.stack([np.where(is_beside, np.nan, off) / usual, least / usual], axis=1)
    scatter = np.empty(len(off))
    if causal:
        _chain()(rows, 1.0 * starts(track), unstored(len(off), len(_LEVELS)), scatter)
        scatter *= 1 + 3 / np.maximum(so_far(~np.isnan(off), track), 1)  # a few readings can agree by luck
    else:
        for wide, own in pieces(len(off)):
            before, after = np.empty((2, len(rows[wide]), len(_LEVELS)))
            ignored = np.empty(len(before))
            _chain()(rows[wide], 1.0 * starts(track[wide]), before, ignored)
            _chain()(rows[wide][::-1], 1.0 * ends(track[wide])[::-1], after[::-1], ignored)
            before *= after
            sums = before[own] @ np.c_[_LEVELS, _LEVELS**0]
            scatter[wide][own] = sums[:, 0] / sums[:, 1]
    scatter *= usual
    hidden = np.zeros(len(off))
    if is_idle.any():
        is_heard = known_sum(rows[:, 0] > 0, track, causal) > _FEW_ROWS
        hidden = is_idle * is_heard * _hidden_at_rest(readings.y[0], track, scatter, causal)
        if causal:  # on waking it may go anywhere, though a filter is still sure that it rests
            awake = places(np.cumsum(starts(track) | is_idle))
            hidden += ~is_idle * (awake < places(track)) * is_heard * faded(scatter, awake - 1)
        else:  # the rows beside it are pulled to its value
            hidden = within(track, hidden, lambda value: value.rolling_max(7, min_samples=1, center=True))
    return Scatter(np.maximum(scatter * ~is_idle, least), least, hidden)


def faded(doubt: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """What is left of a deviation after so many rows that did not bear it out."""
    return doubt * _FADE ** np.minimum(rows, 200)


def _hidden_at_rest(y: np.ndarray, track: np.ndarray, scatter: np.ndarray, causal: bool) -> np.ndarray:
    """A signal that sinks to rest, and does not leap there, may go on under its noise for a while."""
    rows, left = np.arange(len(y)), np.zeros(len(y))
    first, last = bounds(np.cumsum(starts(track) | (y != np.roll(y, 1))))
    sides = [(first - 1, first - 2), (last + 1, last + 2)]
    for edge, beyond in np.clip(sides[:1] if causal else sides, 0, len(y) - 1):
        is_gradual = (np.abs(y[edge] - y) < 3 * scatter[edge] + np.abs(y[beyond] - y[edge])) & (track[edge] == track)
        left = np.maximum(left, is_gradual * faded(scatter[edge], np.abs(rows - edge)))
    return left


def _are_idle(off: np.ndarray, usual: np.ndarray, track: np.ndarray, causal: bool) -> np.ndarray:
    """Right on their chords, far too often for chance, as when something is off. Sizes are over the rounding's."""
    is_still = off <= 1e-3
    streak = known_sum(is_still, np.cumsum(starts(track) | ~is_still), causal)
    return is_still & (streak > 1) & (usual > 10) & (streak * np.log10(usual / 3) > 5)


@kernel
def _chain() -> Program:
    """In each row, the chance of each level before it is read, and their mean after."""
    p, width = Program(), len(_LEVELS)
    rows, fresh = p.array("rows", ("rows", 2)), p.array("fresh", ("rows",))
    found, means = p.array("chances", ("rows", width), writable=True), p.array("means", ("rows",), writable=True)
    prior = 1 / (_LEVELS + 1 / _LEVELS) ** 3
    levels, first = (p.table(x).load(width) for x in (_LEVELS, prior / prior.sum()))
    chances, padded = p.variable(first, width), p.scratch(width + 2)
    for row in p.loop(p.size("rows")):
        off, least = rows[row].read()
        before = select(fresh[row] > 0, first, chances.value)
        found[row].store(before, width)
        level = maximum(levels, least)
        bell = 1 / (1 + (off / level) ** 2 / 16)
        density = 0.4 * ((bell * bell) ** 2) ** 2 / level + _WILD / 8 / (off + level)
        after = before * select(off >= 0, call("sqrt", density), 1.0)  # neighbours share readings, so each counts half
        after = after * (1 / summed(after))
        means[row] = summed(after * levels)
        padded.at(1).store(after, width)
        beside = (padded.at(0).load(width) + padded.at(2).load(width)) / 2
        chances.value = after + select(off >= 0, 1.0, 0.0) * (_DRIFT * (beside - after) + _LEAP * (1 / width - after))
    return p
