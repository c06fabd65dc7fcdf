"""The first half of a frame: take stock of the scene, and move the tracks."""

import math

from ....compiler.cache import kernel
from ....compiler.graph import FLOAT, Value, call, convert, maximum, minimum, select, total
from ....compiler.program import Program, View
from . import existence, noise, scores
from .axis import AxisBelief
from .records import Records, RecordView
from .state import DETECTION, ERROR, PUSH, WALK, Axes, scene_layout, track_layout

SCENE_MEMORY = 1000.0  # frames over which the tallies fade
LEAST_EXTENT = 10.0  # of the scene, in units, however close together the detections have been
FIRST_EXTENT = 100.0  # what one newcomer alone is taken to add to that, as so few say little of the scene
FIRST_NEWCOMERS = 0.1  # that are expected before any is seen
BUNCHING = 3.0  # how much denser newcomers are near tracks than over the whole scene
ERROR_SLOPE = 0.3  # how fast a detection's log variance falls with the log-odds of its score
GATE = 10.0  # deviations within which a detection is considered
NARROW_GATE = 4.0  # the same in a crowd, and for a jolt
JOLT = 0.1  # the deviation of a sudden move, over the spacing of the objects
JOLT_CHANCE = 1e-3  # in a frame
FAST_CHANCE = 0.4  # that a newcomer's first move is such a one


@kernel
def predictor(axes: Axes) -> Program:
    """Writes the surviving tracks, moved, with the centre and the reach of each one's gate. Returns their count."""
    p = Program(releases_gil=False)
    scene, detections = scene_layout(axes).one(p, "scene"), DETECTION.many(p, "detections")
    readings, given = p.array("readings", ("detections", axes.size)), p.array("scores", ("detections",))
    before, tracks = track_layout(axes).many(p, "before"), track_layout(axes).many(p, "tracks")
    centres, reaches = (p.array(name, ("before", axes.places), writable=True) for name in ("centres", "reaches"))
    dt = p.number()

    for k in p.loop(scene.layout.starts["frames"] + 1):
        scene.row[k] *= 1 - 1 / SCENE_MEMORY
    _read(p, scene, detections, given)
    _measure(p, scene, readings, axes)
    noise.set_noise(p, scene, axes)
    existence.set_detection_rates(p, scene)
    scene.shift = scene.kick = 0.0
    scene.shift_var = scene.shake.read()

    count = p.variable(0)
    for k in p.loop(p.size("before")):
        with p.when(existence.survives(old := before[k], scene)):
            track = tracks[count.value]
            _move(p, old, track, scene, dt, axes)
            existence.expect(p, track, scene)
            _gate(track, scene, centres[count.value], reaches[count.value], axes)
            count.value += 1
    p.stop(True, count.value)
    return p


def launch(p: Program, track: RecordView, scene: RecordView, places: View, axes: Axes) -> None:
    """Start the filters at these places, with a detection's error and a newcomer's speed."""
    for axis in p.loop(axes.size):
        scale = track.scale[axis]
        error = scene.noise[axis, ERROR].read() * (scale * track.error_factor)
        store(track, axis, AxisBelief(places[axis], 0.0, error, 0.0, scene.speed[axis] * scale))


def load(track: RecordView, axis: Value) -> AxisBelief:
    return AxisBelief(*(track.filters[axis, part].read() for part in range(len(AxisBelief._fields))))


def store(track: RecordView, axis: Value, belief: AxisBelief) -> None:
    for part, values in enumerate(belief):
        track.filters[axis, part] = values


def _read(p: Program, scene: RecordView, detections: Records, given: View) -> None:
    for j in p.loop(p.size("detections")):
        scores.read_score(detection := detections[j], given[j])
        is_heard = select((detection.log_odds >= scene.faintest) | (scene.detections < 1), 1.0, 0.0)
        scene.scores[scores.bin_of(detection)] += is_heard
        scene.detections += is_heard
    scores.set_thresholds(p, scene)
    for j in p.loop(p.size("detections")):
        detection = detections[j]
        detection.is_taken = select(detection.log_odds < scene.faintest, 1.0, 0.0)
        factor = call("exp", -ERROR_SLOPE * (detection.log_odds - scene.start_threshold - scores.BELOW_BEST))
        detection.error_factor = select(scene.given_error > 0, 1.0, factor)


def _measure(p: Program, scene: RecordView, readings: View, axes: Axes) -> None:
    """How far apart the objects are, and how densely newcomers appear."""
    count = convert(p.size("detections"), FLOAT)
    share = count / maximum(scene.detections, maximum(count, 1.0))
    for axis in p.loop(axes.size):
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
    length = maximum(scene.unit, call("sqrt", scene.given_error) / noise.FIRST_NOISE[ERROR])
    units = [call("exp", scene.centre[axes.places + i]) if axes.is_box else length for i in range(axes.places)]
    newcomers = scores.set_score_ratios(p, scene)
    least = [(LEAST_EXTENT + FIRST_EXTENT / maximum(newcomers, count + 1)) * unit for unit in units] + [1.0] * (
        axes.size - axes.places
    )
    extents = [call("sqrt", 12 * scene.spread[axis] + x * x) for axis, x in enumerate(least)]  # as if uniform
    crowd = maximum(maximum(scene.detections / (scene.frames + 1), count), 1.0)
    scene.spacing = call("pow", math.prod(extents[: axes.places]) / crowd, 1 / axes.places)
    rate = scene.newcomer_rate + FIRST_NEWCOMERS / (scene.frames + 1)
    scene.newcomer_density = BUNCHING * rate / math.prod(extents)
    scene.frames += 1


def _move(p: Program, old: RecordView, track: RecordView, scene: RecordView, dt: Value, axes: Axes) -> None:
    for k in p.loop(track.layout.starts["scale"], track.layout.size):
        track.row[k] = old.row[k]
    for axis in p.loop(axes.size):
        scale = old.scale[axis]
        walk, push = scene.noise[axis, WALK].read() * scale, scene.noise[axis, PUSH].read() * scale
        store(track, axis, load(old, axis).moved(dt, walk, push))
    with p.when(old.hits == 1):  # it has nothing of its own yet, and the scene may have learnt since its birth
        places = p.scratch(axes.size)
        places.write([track.filters[axis, 0, 0] for axis in range(axes.size)])
        launch(p, track, scene, places, axes)
        for axis in p.loop(axes.size):
            walk, push = (scene.noise[axis, each].read() * old.scale[axis] for each in (WALK, PUSH))
            store(track, axis, load(track, axis).moved(old.unseen + dt, walk, push))
    track.unseen += dt
    track.detection = -1.0
    jolt = (JOLT * scene.spacing) ** 2
    if axes.is_box:  # one that has been followed can turn round, or move by its own size, but no more
        own = total((old.filters[axis, 1, 0] * dt) ** 2 for axis in range(axes.places))
        jolt = select(old.hits > 1, minimum(jolt, own + call("sqrt", old.scale[0] * old.scale[1])), jolt)
    track.jolt_var = jolt
    chance = select(old.hits > 1, JOLT_CHANCE, FAST_CHANCE)
    track.jolt_chance = select((old.misses < existence.STREAK) & (track.unseen > 0), chance, 0.0)


def _gate(track: RecordView, scene: RecordView, centre: View, reach: View, axes: Axes) -> None:
    jolt = select(track.jolt_chance > 0, NARROW_GATE * call("sqrt", track.jolt_var), 0.0)
    for axis in range(axes.places):
        belief = load(track, axis)
        error = scene.noise[axis, ERROR, 0] * track.scale[axis]
        std = call("sqrt", belief.place_var[0] + error + scene.shake[axis])
        centre[axis] = belief.place[0]
        # A wide gate matters among few objects. In a crowd it would only add pairs that cannot win.
        reach[axis] = maximum(minimum(GATE * std, maximum(NARROW_GATE * std, scene.spacing)), jolt)
