"""The existence of tracks whose filters are a user's, and so run in kernels of their own between these."""

from functools import cache

from ...compiler.cache import kernel
from ...compiler.graph import INT, call, minimum, select
from ...compiler.program import Program
from .checks import LARGEST
from .existence import census, life
from .existence.fields import DETECTION_FIELDS, TRACK_FIELDS, scene_fields
from .records import RecordLayout, Records, RecordView

ENTRY = RecordLayout(**TRACK_FIELDS)
SIGHTING = RecordLayout(**DETECTION_FIELDS)


@cache
def sensor_layout(size: int) -> RecordLayout:
    return RecordLayout(**scene_fields(size), given_clutter=())


def _arguments(p: Program, size: int) -> tuple[RecordView, Records, Records]:
    return sensor_layout(size).one(p, "scene"), SIGHTING.many(p, "detections"), ENTRY.many(p, "tracks")


@kernel
def opener(size: int) -> Program:
    """Writes the surviving tracks, and the rows that they had. Returns their count."""
    p = Program(releases_gil=False)
    scene, detections, tracks = _arguments(p, size)
    readings, scores = p.array("readings", ("detections", size)), p.array("scores", ("detections",))
    before, rows, dt = ENTRY.many(p, "before"), p.array("rows", ("before",), writable=True, kind=INT), p.number()
    census.take_stock(p, scene, detections, readings, scores)
    count = p.variable(0)
    for k in p.loop(p.size("before")):
        with p.when(life.survives(before[k], scene)):
            tracks[count.value].row.write(before[k].row.read())
            life.expect(p, tracks[count.value], scene, dt)
            rows[count.value] = k
            count.value += 1
    p.stop(True, count.value)
    return p


@kernel
def appraiser(size: int, dims: int) -> Program:
    """Turns each pair's log-likelihood into its odds, in place, and writes its gain. `units` are deviations."""
    p = Program(releases_gil=False)
    scene, detections, tracks = _arguments(p, size)
    ends = [p.array(name, ("pairs",), kind=INT) for name in ("pair_tracks", "pair_rows")]
    fits, gains = (p.array(name, ("pairs",), writable=True) for name in ("fits", "gains"))
    units = p.array("units", (dims,))
    extents = [census.extent(scene, axis, scene.least_extent * units[axis]) for axis in range(dims)]
    density = select(scene.given_clutter > 0, scene.given_clutter, census.newcomer_density(scene, extents))
    log_density = call("log", density)
    for k in p.loop(p.size("pairs")):
        track, detection = tracks[ends[0][k]], detections[ends[1][k]]
        ratio = minimum(call("exp", fits[k] - log_density), LARGEST)
        fits[k] = odds = life.match_odds(track, detection, scene, ratio)
        life.set_gain(p, gains, k, track, detection, scene, odds)
    return p


@kernel
def closer(size: int) -> Program:
    """Counts hits and misses, starts tracks, and reports. `tracks` has room for the new ones. Returns the count."""
    p = Program(releases_gil=False)
    scene, detections, tracks = _arguments(p, size)
    ends = [p.array(name, ("matches",), kind=INT) for name in ("match_tracks", "match_rows")]
    odds, is_reported = p.array("odds", ("matches",)), p.array("is_reported", ("tracks",), writable=True)
    alive, is_scored = p.number(INT), p.number(INT) > 0
    for k in p.loop(p.size("matches")):
        life.count_hit(p, tracks[ends[0][k]], detections, ends[1][k], odds[k], scene)
    count = life.settle(p, scene, tracks, detections, alive, lambda track, row: None)
    census.count_births(scene, count - alive)
    for k in p.loop(count):
        life.judge(p, track := tracks[k], scene, is_scored)
        is_reported[k] = select((track.misses == 0) | (track.existence > 1), track.is_shown, 0.0)
    p.stop(True, count)
    return p
