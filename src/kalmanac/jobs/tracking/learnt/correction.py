"""The second half of a frame: update the tracks, learn from them, start new ones, and report."""

from ....compiler.cache import kernel
from ....compiler.graph import INT, Value, call, convert, maximum, minimum, select
from ....compiler.program import Program, View
from ..existence import census, life
from ..records import RecordView
from . import noise
from .association import Matching
from .prediction import launch, load, store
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
        life.count_hit(p, track, frame.detections, row, pair.odds, scene)
    with p.when(life.most_last(scene)):
        for k in p.loop(p.size("pairs")):
            track, detection, _, _ = frame.ends(k)
            life.count_near_miss(p, track, detection, frame.pairs[k].odds, scene)
    noise.take_step(p, scene, gradients, lessons.value, axes)
    count = life.settle(p, scene, tracks, frame.detections, alive, lambda new, row: _begin(p, new, frame, row, axes))
    census.count_births(scene, count - alive)
    report[0] = count

    reported = p.variable(0)
    for k in p.loop(count):
        life.judge(p, track := tracks[k], scene, is_scored)
        with p.when((track.is_shown > 0) & ((track.misses == 0) | _coasts(p, track, scene, axes))):
            shown[reported.value] = k
            ids[reported.value] = convert(tracks[k].id, INT)
            rows[reported.value] = convert(tracks[k].detection, INT)
            reported.value += 1
    p.stop(True, reported.value)
    return p


def _coasts(p: Program, track: RecordView, scene: RecordView, axes: Axes) -> Value:
    """Whether a missed track is still reported: a box is, while it is expected to overlap its object by half."""
    if not axes.is_box:
        return False
    overlap = scene.returns[convert(track.standing, INT), life.gap_bin(p, track.misses)] * track.is_lasting
    for axis in range(axes.places):
        error = call("sqrt", track.filters[axis, 2, 0] / track.scale[axis])
        overlap = overlap * maximum(1 - 2 * error, 0.0)
    return overlap > 0.5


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
        residuals, variances = reading[axis] - belief.level, belief.var + error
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
    track.jolt = 0.0
    track.scale = 1.0
    track.error_factor = frame.detections[row].error_factor
    _set_scale(track, list(frame.readings[row].read()), axes)
    launch(p, track, frame.scene, frame.readings[row], axes)
