"""How well each detection fits each track near it, and the shift that all the objects share."""

import math

from ....compiler.cache import kernel
from ....compiler.graph import INT, Value, maximum, minimum, total
from ....compiler.program import Program, View
from ..existence import life
from ..records import RecordView
from . import noise
from .state import DETECTION, ERROR, PAIR, Axes, scene_layout, track_layout

SHAKE_MEMORY = 30.0  # frames
KICK = 0.5  # the share of a shift that goes on in the next frame
REMATCH = 0.25  # the variance of a shift, over that of a residual, beyond which the pairs are chosen again


class Matching:
    """The arguments that the kernels after the prediction share."""

    def __init__(self, p: Program, axes: Axes) -> None:
        self.scene = scene_layout(axes).one(p, "scene")
        self.detections = DETECTION.many(p, "detections")
        self.readings = p.array("readings", ("detections", axes.size))
        self.tracks = track_layout(axes).many(p, "tracks")
        self.pairs = PAIR.many(p, "pairs")
        self._ends = [p.array(name, ("pairs",), kind=INT) for name in ("pair_tracks", "pair_rows")]

    def ends(self, pair: Value) -> tuple[RecordView, RecordView, View, Value]:
        """A pair's track, detection, reading and row."""
        row = self._ends[1][pair]
        return self.tracks[self._ends[0][pair]], self.detections[row], self.readings[row], row

    def residual(self, track: RecordView, detection: RecordView, reading: View, axis: int) -> tuple[Value, Value]:
        """With its variance, before any shift."""
        error = self.scene.noise[axis, ERROR, 0] * track.scale[axis] * detection.error_factor
        return reading[axis] - track.filters[axis, 0, 0], track.filters[axis, 2, 0] + error


@kernel
def weigher(axes: Axes) -> Program:
    """Writes each pair's odds against its track being missed and its detection being new, and its gain."""
    p = Program(releases_gil=False)
    frame = Matching(p, axes)
    gains, scene = p.array("gains", ("pairs",), writable=True), frame.scene
    rarity = 1 / scene.newcomer_density
    for k in p.loop(p.size("pairs")):
        track, detection, reading, _ = frame.ends(k)
        squares, variances = [], []
        for axis in range(axes.size):
            residual, variance = frame.residual(track, detection, reading, axis)
            is_place = axis < axes.places
            squares.append((residual - scene.shift[axis] if is_place else residual) ** 2)
            variances.append(variance + scene.shift_var[axis] if is_place else variance)
        widened = [x + track.jolt_var if axis < axes.places else x for axis, x in enumerate(variances)]
        misfit, jolted_misfit = (
            total(x / v for x, v in zip(squares, each, strict=True)) for each in (variances, widened)
        )
        smooth = (1 - track.jolt_chance) * noise.density(misfit, math.prod(variances), axes.size)
        jolted = track.jolt_chance * noise.density(jolted_misfit, math.prod(widened), axes.size)
        odds = life.match_odds(track, detection, scene, (smooth + jolted) * rarity)
        life.set_gain(p, gains, k, track, detection, scene, odds)
        frame.pairs[k].odds = odds
        with p.when(gains[k] > 0):
            pair = frame.pairs[k]
            pair.misfit = misfit
            pair.jolted = jolted / (smooth + jolted)
    return p


@kernel
def shifter(axes: Axes) -> Program:
    """Estimates the shift, as when the camera turns, from the chosen pairs. It stops if they should be chosen again."""
    p = Program(releases_gil=False)
    frame = Matching(p, axes)
    chosen, scene = p.array("chosen", ("chosen",), kind=INT), frame.scene
    count, significance = p.variable(0.0), p.variable(0.0)
    sums = [[p.variable(0.0) for _ in range(3)] for _ in range(axes.places)]
    for k in p.loop(p.size("chosen")):
        track, detection, reading, _ = frame.ends(chosen[k])
        with p.when(track.id > 0):
            count.value += 1
            weight = noise.weight_of(frame.pairs[chosen[k]].misfit, axes)
            for axis, (pulls, squares, precisions) in enumerate(sums):
                residual, variance = frame.residual(track, detection, reading, axis)
                precision = weight / variance
                pulls.value += residual * precision
                squares.value += (residual * precision) ** 2
                precisions.value += precision
    with p.when(count.value > 1):
        scene.shifts = minimum(scene.shifts + 1, SHAKE_MEMORY)
        for axis, (pulls, squares, precisions) in enumerate(sums):
            # Only what different tracks' residuals have in common counts as shake.
            common = (pulls.value**2 - squares.value) / precisions.value**2 * count.value / (count.value - 1)
            shake = maximum(scene.shake[axis] + (common - scene.shake[axis]) / (scene.shifts + noise.FIRST_WEIGHT), 0.0)
            variance = shake / (1 + shake * precisions.value)
            shift = pulls.value * variance
            scene.shake[axis] = shake
            scene.shift[axis] = shift
            scene.shift_var[axis] = variance
            scene.kick[axis] = KICK * shift / scene.interval
            significance.value += (shift * shift + shake) * precisions.value / count.value
    p.stop(significance.value > REMATCH, 0)
    return p
