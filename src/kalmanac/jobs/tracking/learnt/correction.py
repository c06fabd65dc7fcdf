"""The second half of a frame: update the tracks, learn from them, start new ones, and report."""

from ....compiler.cache import kernel
from ....compiler.graph import FLOAT, INT, Value, call, convert, maximum, minimum, select
from ....compiler.program import Program, View
from . import existence, noise
from .association import Matching
from .prediction import launch, load, store
from .records import RecordView
from .state import ERROR, NOISES, Axes


@kernel
def corrector(axes: Axes) -> Program:
    """`tracks` has room for the new ones. `report` gets the count of tracks, and the kernel returns that of `shown`."""
    p = Program(releases_gil=False)
    frame = Matching(p, axes)
    scene, tracks = frame.scene, frame.tracks
    chosen = p.array("chosen", ("chosen",), kind=INT)
    shown = p.array("shown", ("tracks",), writable=True, kind=INT)
    ids, rows = (p.array(name, ("tracks",), writable=True, kind=INT) for name in ("ids", "rows"))
    report = p.array("report", (1,), writable=True, kind=INT)
    alive, is_scored = p.number(INT), p.number(INT) > 0

    gradients, lessons = p.scratch(axes.size, len(NOISES)), p.variable(0.0)
    for k in p.loop(alive):
        for axis in range(axes.places):
            filters = tracks[k].filters[axis]
            filters[0] = filters[0].read() + scene.shift[axis]
            filters[1] = filters[1].read() + scene.kick[axis]
    for k in p.loop(p.size("chosen")):
        (track, detection, reading, row), pair = frame.ends(chosen[k]), frame.pairs[chosen[k]]
        lessons.value += _correct(p, track, detection, reading, pair, scene, gradients, axes)
        existence.count_hit(p, track, detection, pair.odds, scene)
        track.detection = convert(row, FLOAT)
        detection.is_taken = 1.0
    noise.take_step(p, scene, gradients, lessons.value, axes)
    for k in p.loop(alive):
        with p.when(tracks[k].detection < 0):
            existence.count_miss(p, tracks[k], scene)

    count = p.variable(alive)
    for row in p.loop(p.size("detections")):
        with p.when(frame.detections[row].is_taken == 0):
            _begin(p, tracks[count.value], frame, row, axes)
            count.value += 1
    report[0] = count.value
    births = convert(count.value - alive, FLOAT)
    scene.newcomer_rate += (births - scene.newcomer_rate) / (1 + noise.RECENT * (scene.frames - 1))

    reported = p.variable(0)
    for k in p.loop(count.value):
        with p.when(existence.is_reported(p, tracks[k], scene, is_scored, axes)):
            shown[reported.value] = k
            ids[reported.value] = convert(tracks[k].id, INT)
            rows[reported.value] = convert(tracks[k].detection, INT)
            reported.value += 1
    p.stop(True, reported.value)
    return p


def _correct(
    p: Program,
    track: RecordView,
    detection: RecordView,
    reading: View,
    pair: RecordView,
    scene: RecordView,
    gradients: View,
    axes: Axes,
) -> Value:
    """Give a track its detection. Returns how far the match was trusted as a lesson on the noise."""
    weight, is_jolt, is_first = noise.weight_of(pair.misfit, axes), pair.jolted > 0.5, track.hits == 1
    trust = select(detection.log_odds > scene.start_threshold, pair.odds / (1 + pair.odds), 0.0)
    lesson, launching = select(is_first, 0.0, trust), select(is_first, trust * (1 - pair.jolted), 0.0)
    scene.launches += launching

    # A reading that fits badly is either an outlier, and counts for less, or shows a jolt, and is followed.
    doubt = select(is_jolt, 1.0, maximum(1 / weight, 1.0))
    jolt = select(is_jolt, track.jolt_var, 0.0)
    per_time = select(is_jolt, 1 / track.unseen, 0.0)
    for axis in p.loop(axes.size):
        belief, scale = load(track, axis), track.scale[axis]
        error = scene.noise[axis, ERROR].read() * (scale * detection.error_factor)
        residuals, variances = reading[axis] - belief.place, belief.place_var + error
        noise.add_lesson(gradients[axis], scene.information[axis], residuals, variances, weight, lesson)
        with p.when(is_jolt & (axis < axes.places)):
            store(track, axis, belief.jolted(jolt, per_time))
        belief = load(track, axis).corrected(reading[axis], error * doubt)
        store(track, axis, belief)
        with p.when(is_first):
            scene.speeds[axis] += launching * (minimum(weight, 1.0) * belief.rate[0] ** 2 + belief.rate_var[0]) / scale
    track.error_factor = detection.error_factor * doubt
    track.jolt = jolt
    _set_scale(track, [track.filters[axis, 0, 0] for axis in range(axes.size)], axes)
    return lesson


def _set_scale(track: RecordView, places: list[Value], axes: Axes) -> None:
    for axis, log_size in enumerate(places[axes.places :]):
        track.scale[axis] = call("exp", 2 * log_size)


def _begin(p: Program, track: RecordView, frame: Matching, row: Value, axes: Axes) -> None:
    for k in p.loop(track.layout.starts["scale"], track.layout.size):
        track.row[k] = 0.0
    track.scale = 1.0
    track.error_factor = frame.detections[row].error_factor
    track.detection = convert(row, FLOAT)
    _set_scale(track, list(frame.readings[row].read()), axes)
    launch(p, track, frame.scene, frame.readings[row], axes)
    existence.begin(track, frame.detections[row], frame.scene)
