"""Which tracks follow objects, and which of those are reported.

Two things are asked of a track: that its detections line up better than clutter would, and that their scores are good.
"""

import numpy as np

from ....compiler.graph import INT, Value, call, convert, maximum, minimum, select
from ....compiler.program import Program
from .records import Record
from .scores import bin_of
from .state import GAP_BINS, MARGINAL, STANDINGS, STRONG, WEAK, Axes

FIRST_DETECT = 0.8  # the first guess at the chance that an object in view is detected
FIRST_DECAY = 1.5  # and at the power of the frames missed by which that falls
FIRST_WEIGHT = 5.0  # frames' worth of belief in these
STREAK = 3  # detections in a row that are steady, and misses in a row that end a doubtful track
LASTING = 1000.0  # the odds at which a track is taken for an object
DOUBTFUL = 0.03  # the odds under which it is not waited for
SCORE_MEMORY = 0.8  # the share of a track's score record that outlives a detection
STRONG_LEAD = 1.0  # log-odds over the threshold
MISS_COST = 2.0  # log-odds against a track for each of a gap's first frames, where newcomers of its score all vanish
CONFIRM = 1.5  # the log-odds over the threshold that a track's scores must add up to for an id
PROVEN = 20  # detections after which any lead will do
SURE = 3.0  # the log-odds of its scores and its existence together that get it an id before it is lasting
COAST = 0.35  # the expected overlap with its object at which a missed box is still reported

GAP_ENDS = [0, *(2**k for k in range(GAP_BINS - 1))]  # the most frames missed in each bin


def gap_bin(p: Program, misses: Value) -> Value:
    bins = np.searchsorted(GAP_ENDS, np.arange(GAP_ENDS[-1] + 1))
    return p.table(bins)[convert(minimum(misses, float(GAP_ENDS[-1])), INT)]


def set_detection_rates(p: Program, scene: Record) -> None:
    """The chance that an object is found in this frame, and ever, by its standing and the frames that it has missed."""
    widths = np.diff(GAP_ENDS, prepend=-1.0)
    guesses = p.table(FIRST_DETECT / (1.5 + np.array(GAP_ENDS) - widths / 2) ** FIRST_DECAY)
    for standing in p.loop(len(STANDINGS)):
        gone = p.variable(1.0)
        for back in p.loop(GAP_BINS):
            k = GAP_BINS - 1 - back
            chance = (scene.found[standing, k] + FIRST_WEIGHT * guesses[k]) / (scene.sought[standing, k] + FIRST_WEIGHT)
            scene.detect[standing, k] = chance
            in_time = p.table(np.array(GAP_ENDS, float))[k] * scene.interval <= scene.patience
            gone.value *= select(in_time, call("pow", 1 - chance, p.table(widths)[k]), 1.0)
            scene.returns[standing, k] = 1 - gone.value


def newcomer_odds(scene: Record, score_bin: Value) -> Value:
    """That a detection with this score, which no track explains, is of a lasting object."""
    return (scene.lasted[score_bin] + 1) / (scene.vanished[score_bin] + 1)


def survives(track: Record, scene: Record) -> Value:
    is_credible = (track.standing > WEAK) | (track.doubt < 0.5)
    is_hopeful = (track.id > 0) | (is_credible & ((track.is_lasting > 0) | (track.existence > DOUBTFUL)))
    return (track.misses < STREAK) | (is_hopeful & (track.unseen <= scene.patience))


def expect(p: Program, track: Record, scene: Record) -> None:
    """Set the track's standing, and its odds of being detected in this frame."""
    lead = track.score_sum / track.score_count - scene.start_threshold
    standing = select(lead < 0, WEAK, select(lead < STRONG_LEAD, MARGINAL, STRONG))
    exists = maximum(track.existence / (1 + track.existence), select(track.id > 0, 1 - track.doubt, 0.0))
    exists = maximum(exists, track.is_lasting)
    chance = exists * scene.detect[standing, gap_bin(p, track.misses)]
    track.standing = standing
    track.prior_odds = chance / (1 - chance)


def _note_score(track: Record, detection: Record, scene: Record) -> None:
    lasted, vanished = scene.lasted[bin_of(detection)], scene.vanished[bin_of(detection)]
    track.lead = detection.log_odds - scene.start_threshold
    track.doubt = maximum(vanished - 1, 0.0) / (vanished + lasted + 1)  # one of them may be this track


def begin(track: Record, detection: Record, scene: Record) -> None:
    scene.newcomers[bin_of(detection)] += 1
    scene.last_key += 1
    track.key = scene.last_key
    track.birth_bin = detection.bin
    track.existence = newcomer_odds(scene, bin_of(detection))
    track.score_sum = detection.log_odds
    _note_score(track, detection, scene)
    track.standing = select(detection.log_odds < scene.start_threshold, WEAK, MARGINAL)
    track.hits = track.streak = track.score_count = 1.0


def count_hit(p: Program, track: Record, detection: Record, odds: Value, scene: Record) -> None:
    standing, gap, score_bin = convert(track.standing, INT), gap_bin(p, track.misses), bin_of(detection)
    scene.sought[standing, gap] += track.is_lasting
    scene.found[standing, gap] += track.is_lasting * odds / (1 + odds)
    scene.taken[standing, score_bin] += 1
    track.hits += 1
    _note_score(track, detection, scene)
    track.streak += 1
    track.misses = track.unseen = 0.0
    scene.steady[score_bin] += select(track.streak >= STREAK, 1.0, 0.0)
    track.score_sum = SCORE_MEMORY * track.score_sum + detection.log_odds
    track.score_count = SCORE_MEMORY * track.score_count + 1
    unseen = track.existence * (1 - scene.detect[standing, gap])
    track.existence = minimum(unseen + odds * (1 + unseen) + newcomer_odds(scene, score_bin), 2 * LASTING)
    with p.when((track.is_lasting == 0) & (track.existence > LASTING) & (track.hits >= STREAK)):
        track.is_lasting = 1.0
        born = convert(track.birth_bin, INT)
        scene.lasted[born] += 1
        scene.vanished[born] = maximum(scene.vanished[born] - track.is_written_off, 0.0)


def count_miss(p: Program, track: Record, scene: Record) -> None:
    standing, gap = convert(track.standing, INT), gap_bin(p, track.misses)
    scene.sought[standing, gap] += track.is_lasting
    track.existence *= 1 - scene.detect[standing, gap]
    track.misses += 1
    with p.when((track.is_lasting == 0) & (track.is_written_off == 0)):
        track.is_written_off = 1.0
        scene.vanished[convert(track.birth_bin, INT)] += 1
    track.streak = 0.0
    track.score_sum -= select((track.id == 0) & (track.misses <= STREAK), MISS_COST * track.doubt, 0.0)


def is_reported(p: Program, track: Record, scene: Record, is_scored: Value, axes: Axes) -> Value:
    """Also gives the track its id, once it has earned one."""
    is_seen = track.misses == 0
    with p.when(is_seen & (track.id == 0)):
        support = track.score_sum - scene.start_threshold * track.score_count
        is_real = (track.is_lasting > 0) | (is_scored & (call("log", track.existence) + minimum(support, SURE) >= SURE))
        needed = select(is_scored & (track.hits < PROVEN), CONFIRM, 0.0)
        with p.when(is_real & (support >= needed)):
            scene.last_id += 1
            track.id = scene.last_id
    is_good = (track.id > 0) & (track.score_sum >= scene.keep_threshold * track.score_count)
    track.is_shown = select(is_seen, select(is_good, 1.0, 0.0), track.is_shown)
    if not axes.is_box:
        return is_seen & is_good
    overlap = scene.returns[convert(track.standing, INT), gap_bin(p, track.misses)] * track.is_lasting
    for axis in range(axes.places):
        error = call("sqrt", track.filters[axis, 2, 0] * track.roughness / track.scale[axis])
        overlap = overlap * maximum(1 - 2 * error, 0.0)
    return (track.is_shown > 0) & (is_seen | (overlap > COAST))
