"""Which tracks follow objects, and which of those are reported.

A track's detections must line up better than clutter would, and their scores and their run must support it.
"""

import math
from collections.abc import Callable

import numpy as np

from ....compiler.graph import FLOAT, INT, Value, call, convert, maximum, minimum, select
from ....compiler.program import Program, View
from ..records import Records, RecordView
from .fields import GAP_BINS, PRIOR_COUNT, STANDINGS, STREAK, STRONG, TRACK_FIELDS, WEAK
from .scores import bin_at, bin_of, is_learnt

FIRST_DETECT = 0.8  # the first guess at the chance that an object in view is detected
LASTING = 1000.0  # the odds at which a track is taken for an object
SCORE_MEMORY = 0.88  # the share of a track's score record that outlives a detection
SUPPORT = 1.3  # log-odds that a track's scores, over the threshold, and its run must add up to
RUN_WORTH = 0.7  # log-odds for each e-fold of the detections in a run
QUIET = 0.05  # newcomers a frame, under which there is no clutter to mistake a weak track for
SURE = math.log(LASTING) / 2  # log-odds that, with its scores, get it an id sooner. As far under evens, it is given up
LEFTOVERS = 1e-3  # the weight in the assignment of a track with no id and weak scores

GAP_ENDS = [0, *(2**k for k in range(GAP_BINS - 1))]  # the most frames missed in each bin


def gap_bin(p: Program, misses: Value) -> Value:
    bins = np.searchsorted(GAP_ENDS, np.arange(GAP_ENDS[-1] + 1))
    return p.table(bins)[convert(minimum(misses, float(GAP_ENDS[-1])), INT)]


def set_detection_rates(p: Program, scene: RecordView) -> None:
    """The chance that an object is found in this frame, and ever, by its standing and the frames that it has missed."""
    widths = np.diff(GAP_ENDS, prepend=-1.0)
    guesses = p.table(FIRST_DETECT / (1 + np.array(GAP_ENDS)) / widths)  # it falls about as the gap squared
    for standing in p.loop(len(STANDINGS)):
        gone = p.variable(1.0)
        for back in p.loop(GAP_BINS):
            k = GAP_BINS - 1 - back
            chance = (scene.found[standing, k] + PRIOR_COUNT * guesses[k]) / (scene.sought[standing, k] + PRIOR_COUNT)
            scene.detect[standing, k] = chance
            in_time = p.table(np.array(GAP_ENDS, float))[k] * scene.interval <= scene.patience
            gone.value *= select(in_time, call("pow", 1 - chance, p.table(widths)[k]), 1.0)
            scene.returns[standing, k] = 1 - gone.value


def newcomer_odds(scene: RecordView, score_bin: Value) -> Value:
    """That a detection with this score, which no track explains, is of a lasting object."""
    return (scene.lasted[score_bin] + 1) / (scene.vanished[score_bin] + 1)


def survives(track: RecordView, scene: RecordView) -> Value:
    is_promising = (track.standing == STRONG) & (track.existence > math.exp(-SURE))
    is_hopeful = (track.id > 0) | is_promising | (scene.newcomer_rate < QUIET)
    return (track.misses < STREAK) | (is_hopeful & (track.unseen <= scene.patience))


def _mean_lead(track: RecordView, scene: RecordView) -> Value:
    threshold = select(track.is_lasting > 0, scene.lasting_threshold, scene.start_threshold)
    return track.score_sum / track.score_count - threshold


def _detect(p: Program, track: RecordView, scene: RecordView) -> Value:
    """The chance that the track's object is found in this frame. A user's figure is for one that is in view."""
    learnt = scene.detect[convert(track.standing, INT), gap_bin(p, track.misses)]
    return select(scene.given_detect > 0, scene.given_detect, learnt)


def expect(p: Program, track: RecordView, scene: RecordView, dt: Value) -> None:
    """Bring a surviving track into this frame: set its standing, and its odds of being detected."""
    track.unseen += dt
    track.detection = -1.0
    track.standing = standing = select(_mean_lead(track, scene) < 0, WEAK, STRONG)
    is_lost = (track.is_lasting > 0) & (track.misses > 0)
    detect = select(is_lost, scene.detect[standing, gap_bin(p, track.misses)], _detect(p, track, scene))
    chance = maximum(track.existence / (1 + track.existence), track.is_lasting) * detect
    track.prior_odds = chance / (1 - chance)


def match_odds(track: RecordView, detection: RecordView, scene: RecordView, fit: Value) -> Value:
    """Against the track being missed and the detection being new. `fit` is the likelihood over a newcomer's."""
    return track.prior_odds * fit * scene.score_ratio[convert(track.standing, INT), bin_of(detection)]


def set_gain(
    p: Program, gains: View, pair: Value, track: RecordView, detection: RecordView, scene: RecordView, odds: Value
) -> None:
    """What a pair with these odds is worth in the assignment."""
    # A doubtful track may take any detection that leaves it likelier than a new one would be.
    fresh = minimum(newcomer_odds(scene, bin_of(detection)), 1.0)
    ratio = select(track.is_lasting == 0, (1 + odds) / (1 + fresh), odds)
    gains[pair] = 0.0
    with p.when((ratio > 1) & (detection.is_taken == 0)):
        gains[pair] = call("log", ratio) * select((track.id == 0) & (track.standing == WEAK), LEFTOVERS, 1.0)


def _take(track: RecordView, detection: RecordView, row: Value, scene: RecordView) -> None:
    track.detection = convert(row, FLOAT)
    detection.is_taken = 1.0
    track.hits += 1
    track.streak += 1
    track.misses = track.unseen = 0.0
    track.lead = detection.log_odds - scene.lasting_threshold
    lasted, vanished = scene.lasted[bin_of(detection)], scene.vanished[bin_of(detection)]
    track.doubt = maximum(vanished - 1, 0.0) / (vanished + lasted + 1)  # one of them may be this track
    track.score_sum = SCORE_MEMORY * track.score_sum + detection.log_odds
    track.score_count = SCORE_MEMORY * track.score_count + 1


def _begin(track: RecordView, detection: RecordView, row: Value, scene: RecordView) -> None:
    for name in TRACK_FIELDS:
        setattr(track, name, 0.0)
    _take(track, detection, row, scene)
    scene.newcomers[bin_of(detection)] += 1
    scene.last_key += 1
    track.key = scene.last_key
    track.birth_bin = detection.bin
    track.existence = newcomer_odds(scene, bin_of(detection))
    track.standing = select(detection.log_odds < scene.start_threshold, WEAK, STRONG)


def count_hit(p: Program, track: RecordView, detections: Records, row: Value, odds: Value, scene: RecordView) -> None:
    detection = detections[row]
    standing, gap, score_bin = convert(track.standing, INT), gap_bin(p, track.misses), bin_of(detection)
    scene.sought[standing, gap] += track.is_lasting
    scene.found[standing, gap] += track.is_lasting * odds / (1 + odds)
    scene.taken[standing, score_bin] += 1
    unseen = track.existence * (1 - _detect(p, track, scene))
    _take(track, detection, row, scene)
    scene.lasting[bin_at(track.score_sum / track.score_count)] += track.is_lasting
    scene.steady[score_bin] += select(track.streak >= STREAK, 1.0, 0.0)
    track.existence = minimum(unseen + odds * (1 + unseen) + newcomer_odds(scene, score_bin), 2 * LASTING)
    with p.when((track.is_lasting == 0) & (track.existence > LASTING) & (track.hits >= STREAK)):
        track.is_lasting = 1.0
        born = convert(track.birth_bin, INT)
        scene.lasted[born] += 1
        scene.vanished[born] = maximum(scene.vanished[born] - track.is_written_off, 0.0)


def most_last(scene: RecordView) -> Value:
    """Whether more newcomers have proved to be objects than have vanished."""
    return scene.lasted.read().sum() > scene.vanished.read().sum()


def count_near_miss(p: Program, track: RecordView, detection: RecordView, odds: Value, scene: RecordView) -> None:
    """After the hits. Until a track is found after such a gap, one that nearly was counts in part, or none would be."""
    with p.when((track.detection < 0) & (detection.is_taken == 0) & (track.misses > 0)):
        standing, gap = convert(track.standing, INT), gap_bin(p, track.misses)
        scene.found[standing, gap] += select(scene.found[standing, gap] < 1, track.is_lasting * odds / (1 + odds), 0.0)


def _count_miss(p: Program, track: RecordView, scene: RecordView) -> None:
    standing, gap = convert(track.standing, INT), gap_bin(p, track.misses)
    scene.sought[standing, gap] += track.is_lasting
    track.existence *= 1 - _detect(p, track, scene)
    track.misses += 1
    with p.when((track.is_lasting == 0) & (track.is_written_off == 0)):
        track.is_written_off = 1.0
        scene.vanished[convert(track.birth_bin, INT)] += 1
    track.streak = 0.0


def settle(
    p: Program,
    scene: RecordView,
    tracks: Records,
    detections: Records,
    alive: Value,
    start: Callable[[RecordView, Value], None],
) -> Value:
    """After the hits, count the misses, and `start` a track at each row that is left. Returns the count of tracks."""
    for k in p.loop(alive):
        with p.when(tracks[k].detection < 0):
            _count_miss(p, tracks[k], scene)
    count = p.variable(alive)
    for row in p.loop(p.size("detections")):
        with p.when(detections[row].is_taken == 0):
            _begin(tracks[count.value], detections[row], row, scene)
            start(tracks[count.value], row)
            count.value += 1
    return count.value


def support(lead: Value, streak: Value, hits: Value, is_quiet: Value) -> Value:
    """The log-odds that a track with scores this far over the threshold is of an object. It serves arrays too."""
    run = select(is_quiet, hits, maximum(streak, call("sqrt", hits)))  # only in clutter does a gap end a run
    return lead + RUN_WORTH * call("log", run) - SUPPORT


def judge(p: Program, track: RecordView, scene: RecordView, is_scored: Value) -> None:
    """Give the track its id, once it has earned one, and decide at each detection whether it is shown."""
    is_seen = track.misses == 0
    lead = _mean_lead(track, scene)
    is_quiet = scene.newcomer_rate < QUIET
    is_supported = ~is_scored | (support(lead, track.streak, track.hits, is_quiet) >= 0)
    is_steady = is_learnt(scene) & (track.streak > PRIOR_COUNT)  # a user's threshold admits no exception
    with p.when(is_seen & is_supported & (track.id == 0) & ((track.lead >= 0) | is_steady)):
        is_sure = call("log", track.existence) + minimum(lead * track.score_count, SURE) >= SURE * (1 + track.doubt)
        with p.when((track.is_lasting > 0) | (is_scored & is_sure)):
            scene.last_id += 1
            track.id = scene.last_id
    is_good = (track.id > 0) & (is_supported | is_quiet)
    track.is_shown = select(is_seen, select(is_good, 1.0, 0.0), track.is_shown)
