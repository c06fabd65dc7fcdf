"""What existence keeps of the scene, of each track and of each detection. A tracker may add fields of its own."""

from ..records import Shapes

WEAK, STRONG = STANDINGS = range(2)  # whether a track's recent scores are under or over the threshold
STREAK = 3  # detections in a row that are steady, and misses in a row that end a doubtful track
PRIOR_COUNT = 12.0  # detections' worth of belief in the first guess at any tally
SCORE_BINS = 24
GAP_BINS = 8  # of frames missed: 0, 1, 2, 3 to 4, 5 to 8, and so on


def scene_fields(size: int) -> Shapes:
    """For one sensor, whose readings have this size."""
    return {
        # Tallies, which fade, as does any field that is put before them. `frames` is the last.
        "scores": (SCORE_BINS,),  # all detections
        "steady": (SCORE_BINS,),  # those that were the third in a row, or later, of a track
        "newcomers": (SCORE_BINS,),  # those that no track explained
        "lasted": (SCORE_BINS,),  # newcomers that proved to be objects
        "vanished": (SCORE_BINS,),  # and that did not
        "lasting": (SCORE_BINS,),  # detections of lasting tracks, by the track's recent scores
        "taken": (len(STANDINGS), SCORE_BINS),  # detections by the standing of the track that took them
        "sought": (len(STANDINGS), GAP_BINS),
        "found": (len(STANDINGS), GAP_BINS),
        "detections": (),
        "frames": (),
        # Estimates.
        "centre": (size,),
        "spread": (size,),  # the variance of the readings about `centre`
        "newcomer_rate": (),  # a frame
        # Settings.
        "given_threshold": (),  # the log-odds of `min_score`, or NaN
        "given_detect": (),  # or 0
        "patience": (),
        # This frame's.
        "interval": (),
        "start_threshold": (),
        "lasting_threshold": (),  # for a track that has proved to last
        "faintest": (),
        "least_extent": (),  # in units
        "score_ratio": (len(STANDINGS), SCORE_BINS),  # how much likelier a score is from a track than from a newcomer
        "detect": (len(STANDINGS), GAP_BINS),
        "returns": (len(STANDINGS), GAP_BINS),  # the chance of being found again at all
        "last_key": (),
        "last_id": (),
    }


TRACK_FIELDS: Shapes = {
    "key": (),  # given at birth
    "id": (),  # given on confirmation, and 0 until then
    "detection": (),  # its row in this frame, or -1
    "hits": (),
    "streak": (),
    "misses": (),
    "unseen": (),  # the time since its last detection
    "birth_bin": (),
    "is_written_off": (),  # whether it is counted among the newcomers that vanished
    "doubt": (),  # the share of newcomers with its last score that vanish
    "existence": (),  # the odds that it is a lasting object, and not clutter
    "is_lasting": (),
    "score_sum": (),  # of recent log-odds
    "score_count": (),
    "lead": (),  # of its last score over the threshold for lasting tracks
    "standing": (),
    "is_shown": (),
    "prior_odds": (),  # of being detected in this frame
}
DETECTION_FIELDS: Shapes = {"log_odds": (), "bin": (), "is_taken": ()}
