"""What the detector's scores mean, from which of its detections persist."""

import math

from ....compiler.graph import FLOAT, INT, Value, call, convert, maximum, minimum, select
from ....compiler.program import Program
from ..records import RecordView
from .fields import PRIOR_COUNT, SCORE_BINS, STANDINGS, STREAK

LOWEST, HIGHEST = -5.0, 7.0  # the log-odds of scores that are told apart
BIN_WIDTH = (HIGHEST - LOWEST) / SCORE_BINS
BEST_SHARE = 0.02  # of the detections, whose scores are the detector's best, and whose steadiness is that of objects
PERSISTENCE = 0.65  # the share of their steadiness below which a score counts against a track
SCORE_SPAN = 2.0  # log-odds from the best scores to a marginal one, and again from that to one that is ignored
CLUTTER_SHARE = 0.7  # of the newcomers that vanish, whose scores are the lowest, and so are taken for clutter's own
UNSEEN_MISTAKES = 20.0  # for each lasting detection with such scores, as the mistakes that last mostly score higher


def read_score(detection: RecordView, score: Value) -> None:
    log_odds = minimum(maximum(call("log", score / (1 - score)), LOWEST), HIGHEST - BIN_WIDTH / 2)
    detection.log_odds = log_odds
    detection.bin = call("floor", (log_odds - LOWEST) / BIN_WIDTH)


def threshold_of(min_score: float | None) -> float:
    """Its log-odds, within those of the scores, or NaN if it is to be learnt."""
    if min_score is None:
        return math.nan
    if min_score in (0, 1):
        return HIGHEST - BIN_WIDTH if min_score else LOWEST - 1
    return min(max(math.log(min_score / (1 - min_score)), LOWEST - 1), HIGHEST - BIN_WIDTH)


def is_learnt(scene: RecordView) -> Value:
    """Whether the threshold is, as no `min_score` was given."""
    return scene.given_threshold != scene.given_threshold


def bin_at(log_odds: Value) -> Value:
    return convert((log_odds - LOWEST) / BIN_WIDTH, INT)


def bin_of(detection: RecordView) -> Value:
    return convert(detection.bin, INT)


def set_thresholds(p: Program, scene: RecordView) -> None:
    """The threshold parts the scores so that those below it persist least, next to the detector's good ones."""
    count, steady, best = p.variable(0.0), p.variable(0.0), p.variable(HIGHEST)
    for down in p.loop(SCORE_BINS):
        k = SCORE_BINS - 1 - down
        best.value = LOWEST + BIN_WIDTH * (convert(k, FLOAT) + 0.5)
        count.value += scene.scores[k]
        steady.value += scene.steady[k]
        p.leave(count.value > BEST_SHARE * scene.detections)
    expected = PERSISTENCE * (steady.value + PRIOR_COUNT) / (count.value + PRIOR_COUNT)
    shortfall, worst, learnt = p.variable(0.0), p.variable(0.0), p.variable(LOWEST)
    for k in p.loop(SCORE_BINS):
        # An object that is only seen now and then is unsteady too, but it does not vanish.
        shortfall.value += minimum(expected * scene.scores[k] - scene.steady[k], STREAK * scene.vanished[k])
        learnt.value = select(shortfall.value > worst.value, LOWEST + BIN_WIDTH * convert(k + 1, FLOAT), learnt.value)
        worst.value = maximum(worst.value, shortfall.value)
    # Where good detections are rare among bad ones, a score must say more to make an object likely.
    below = p.variable(0.0)
    for k in p.loop(bin_at(learnt.value)):
        below.value += scene.scores[k]
    rarity = maximum(call("log", below.value / (scene.detections - below.value + 1)), 0.0)
    start = maximum(minimum(learnt.value + rarity, best.value - BIN_WIDTH), minimum(0.0, best.value - SCORE_SPAN))
    scene.start_threshold = start = select(is_learnt(scene), start, scene.given_threshold)
    scene.lasting_threshold = start - select(is_learnt(scene), _worth_of_lasting(p, scene), 0.0)
    scene.faintest = minimum(start, 0.0) - SCORE_SPAN


def _worth_of_lasting(p: Program, scene: RecordView) -> Value:
    """The log-odds that a track with scores under the threshold gains by lasting.

    If the detector's mistakes last too, some of the tracks that last have the scores of the newcomers that vanish.
    If none has, as in a radar's clutter or in a clean scene, to last is proof enough.
    """
    vanished = scene.vanished.read().sum()
    left, like_clutter, weak = p.variable(CLUTTER_SHARE * vanished), p.variable(0.0), p.variable(0.0)
    for k in p.loop(bin_at(scene.start_threshold) + 1):
        share = select(left.value < scene.vanished[k], left.value / scene.vanished[k], 1.0)
        like_clutter.value += select(left.value > 0, share, 0.0) * scene.lasting[k]
        left.value -= scene.vanished[k]
        weak.value += scene.lasting[k]
    mistakes = UNSEEN_MISTAKES * minimum(like_clutter.value, STREAK * vanished)
    return call("log", 1 + weak.value / (mistakes + PRIOR_COUNT))


def set_score_ratios(p: Program, scene: RecordView) -> Value:
    """Returns the count of newcomers."""
    newcomers, *taken = (p.variable(0.0) for _ in range(1 + len(STANDINGS)))
    for k in p.loop(SCORE_BINS):
        newcomers.value += scene.newcomers[k]
        for standing in STANDINGS:
            taken[standing].value += scene.taken[standing, k]
    for k in p.loop(SCORE_BINS):
        prior = PRIOR_COUNT * (scene.scores[k] + 1 / SCORE_BINS) / (scene.detections + 1)
        rarity = (newcomers.value + PRIOR_COUNT) / (scene.newcomers[k] + prior)
        for standing in STANDINGS:
            share = (scene.taken[standing, k] + prior) / (taken[standing].value + PRIOR_COUNT)
            scene.score_ratio[standing, k] = share * rarity
    return newcomers.value
