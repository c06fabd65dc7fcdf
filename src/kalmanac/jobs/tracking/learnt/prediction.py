"""The first half of a frame: take stock of the scene, and move the tracks."""

import math

from ....compiler.cache import kernel
from ....compiler.graph import FLOAT, Value, call, convert, maximum, minimum, select, total
from ....compiler.program import Program, View
from ...trend import TrendBelief
from ..existence import census, life, scores
from ..existence.fields import STREAK
from ..records import RecordView
from . import noise
from .state import DETECTION, ERROR, PUSH, WALK, Axes, scene_layout, track_layout

ERROR_SLOPE = 0.3  # how fast a detection's log variance falls with the log-odds of its score
GATE = 5.0  # deviations within which a detection is considered; twice that where there is room
JOLT = 0.1  # the deviation of a sudden move, over the spacing of the objects
JOLT_CHANCE = 1e-3  # in a frame


@kernel
def predictor(axes: Axes) -> Program:
    """Writes the surviving tracks, moved, with the centre and the reach of each one's gate. Returns their count."""
    p = Program(releases_gil=False)
    scene, detections = scene_layout(axes).one(p, "scene"), DETECTION.many(p, "detections")
    readings, given = p.array("readings", ("detections", axes.size)), p.array("scores", ("detections",))
    before, tracks = track_layout(axes).many(p, "before"), track_layout(axes).many(p, "tracks")
    centres, reaches = (p.array(name, ("before", axes.places), writable=True) for name in ("centres", "reaches"))
    dt = p.number()

    census.take_stock(p, scene, detections, readings, given)
    for j in p.loop(p.size("detections")):
        factor = call("exp", -ERROR_SLOPE * (detections[j].log_odds - scene.start_threshold - scores.SCORE_SPAN))
        detections[j].error_factor = select(scene.given_error > 0, 1.0, factor)
    _measure(p, scene, axes)
    noise.set_noise(p, scene, axes)
    scene.shift = scene.kick = 0.0
    scene.shift_var = scene.shake.read()

    count = p.variable(0)
    for k in p.loop(p.size("before")):
        with p.when(life.survives(old := before[k], scene)):
            track = tracks[count.value]
            _move(p, old, track, scene, dt, axes)
            _gate(track, scene, centres[count.value], reaches[count.value], axes)
            count.value += 1
    p.stop(True, count.value)
    return p


def launch(p: Program, track: RecordView, scene: RecordView, places: View, axes: Axes) -> None:
    """Start the filters at these places, with a detection's error and a newcomer's speed."""
    for axis in p.loop(axes.size):
        scale = track.scale[axis]
        error = scene.noise[axis, ERROR].read() * (scale * track.error_factor)
        store(track, axis, TrendBelief(places[axis], 0.0, error, 0.0, scene.speed[axis] * scale))


def load(track: RecordView, axis: Value) -> TrendBelief:
    return TrendBelief(*(track.filters[axis, part].read() for part in range(len(TrendBelief._fields))))


def store(track: RecordView, axis: Value, belief: TrendBelief) -> None:
    for part, values in enumerate(belief):
        track.filters[axis, part] = values


def _measure(p: Program, scene: RecordView, axes: Axes) -> None:
    """How far apart the objects are, and how densely newcomers appear."""
    length = maximum(scene.unit, call("sqrt", scene.given_error) / noise.FIRST_NOISE[ERROR])
    units = [call("exp", scene.centre[axes.places + i]) if axes.is_box else length for i in range(axes.places)]
    extents = [census.extent(scene, axis, scene.least_extent * unit) for axis, unit in enumerate(units)]
    crowd = maximum(maximum(scene.detections / scene.frames, convert(p.size("detections"), FLOAT)), 1.0)
    scene.spacing = call("pow", math.prod(extents) / crowd, 1 / axes.places)
    extents += [census.extent(scene, axis, 1.0) for axis in range(axes.places, axes.size)]
    scene.newcomer_density = census.newcomer_density(scene, extents)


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
    life.expect(p, track, scene, dt)
    jolt = (JOLT * scene.spacing) ** 2
    if axes.is_box:  # one that has been followed can turn round, or move by its own size, but no more
        own = total((old.filters[axis, 1, 0] * dt) ** 2 for axis in range(axes.places))
        jolt = select(old.hits > 1, minimum(jolt, own + call("sqrt", old.scale[0] * old.scale[1])), jolt)
    track.jolt_var = jolt
    chance = select(old.hits > 1, JOLT_CHANCE, 0.5)  # a newcomer's first move is as likely as not to be one
    track.jolt_chance = select((old.misses < STREAK) & (track.unseen > 0), chance, 0.0)


def _gate(track: RecordView, scene: RecordView, centre: View, reach: View, axes: Axes) -> None:
    jolt = select(track.jolt_chance > 0, GATE * call("sqrt", track.jolt_var), 0.0)
    for axis in range(axes.places):
        belief = load(track, axis)
        error = scene.noise[axis, ERROR, 0] * track.scale[axis]
        std = call("sqrt", belief.var[0] + error + scene.shake[axis])
        centre[axis] = belief.level[0]
        # A wide gate matters among few objects. In a crowd it would only add pairs that cannot win.
        reach[axis] = maximum(minimum(2 * GATE * std, maximum(GATE * std, scene.spacing)), jolt)
