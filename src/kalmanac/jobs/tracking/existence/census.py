"""Takes stock of a frame's detections: their scores, the region that they fill, and how densely newcomers appear."""

import math
from collections.abc import Sequence

from ....compiler.graph import FLOAT, Value, call, convert, maximum, select
from ....compiler.program import Program, View
from ..records import Records, RecordView
from . import life, scores

RECENT = 0.2  # the latest share of a stream that an estimate rests on, as the rest was judged with worse guesses
SCENE_MEMORY = 1000.0  # frames over which the tallies fade
LEAST_EXTENT = 10.0  # of the scene, in units, however close together the detections have been
FIRST_EXTENT = LEAST_EXTENT**2  # what one newcomer alone is taken to add to that, as so few say little of the scene
FIRST_NEWCOMERS = 0.1  # that are expected before any is seen
BUNCHING = 3.0  # how much denser newcomers are near tracks than over the whole scene


def take_stock(p: Program, scene: RecordView, detections: Records, readings: View, given: View) -> None:
    """Begin a frame. `given` are its scores."""
    for k in p.loop(scene.layout.starts["frames"] + 1):
        scene.row[k] *= 1 - 1 / SCENE_MEMORY
    scene.frames += 1
    for j in p.loop(p.size("detections")):
        scores.read_score(detection := detections[j], given[j])
        is_heard = select((detection.log_odds >= scene.faintest) | (scene.detections < 1), 1.0, 0.0)
        scene.scores[scores.bin_of(detection)] += is_heard
        scene.detections += is_heard
    scores.set_thresholds(p, scene)
    for j in p.loop(p.size("detections")):
        detections[j].is_taken = select(detections[j].log_odds < scene.faintest, 1.0, 0.0)
    count = convert(p.size("detections"), FLOAT)
    scene.least_extent = LEAST_EXTENT + FIRST_EXTENT / maximum(scores.set_score_ratios(p, scene), count + 1)
    _survey(p, scene, readings, count)
    life.set_detection_rates(p, scene)


def _survey(p: Program, scene: RecordView, readings: View, count: Value) -> None:
    share = count / maximum(scene.detections, maximum(count, 1.0))
    for axis in p.loop(*scene.layout.shapes["centre"]):
        mean, square = p.variable(0.0), p.variable(0.0)
        for j in p.loop(p.size("detections")):
            mean.value += readings[j, axis]
        centre = mean.value / maximum(count, 1.0)
        for j in p.loop(p.size("detections")):
            square.value += (readings[j, axis] - centre) ** 2
        change = centre - scene.centre[axis]
        spread = square.value / maximum(count, 1.0) + (1 - share) * change * change
        scene.spread[axis] += share * (spread - scene.spread[axis])
        scene.centre[axis] += share * change


def extent(scene: RecordView, axis: int, least: Value) -> Value:
    """Of the readings along an axis, as if they were spread evenly."""
    return call("sqrt", 12 * scene.spread[axis] + least * least)


def newcomer_density(scene: RecordView, extents: Sequence[Value]) -> Value:
    """Per unit volume of readings."""
    return BUNCHING * (scene.newcomer_rate + FIRST_NEWCOMERS / scene.frames) / math.prod(extents)


def count_births(scene: RecordView, births: Value) -> None:
    scene.newcomer_rate += (convert(births, FLOAT) - scene.newcomer_rate) / (1 + RECENT * (scene.frames - 1))
