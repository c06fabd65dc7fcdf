"""What is kept of the scene, of each track and of each detection."""

from functools import cache
from typing import NamedTuple

from .axis import AxisBelief
from .records import RecordLayout

ERROR, WALK, PUSH = NOISES = range(3)  # of a detection, of the place, and of the rate
FILTERS = 1 + len(NOISES)  # the real one, and one with each noise nudged, which gives the likelihood's gradient
WEAK, STRONG = STANDINGS = range(2)  # whether a track's recent scores are under or over the threshold
SCORE_BINS = 24
GAP_BINS = 8  # of frames missed: 0, 1, 2, 3 to 4, 5 to 8, and so on


class Axes(NamedTuple):
    """A reading has `places` coordinates and then, for a box, the logarithm of its size along each."""

    places: int
    is_box: bool

    @property
    def size(self) -> int:
        return 2 * self.places if self.is_box else self.places

    @property
    def state_size(self) -> int:
        """Of the state that is reported: a reading, and the rates of its places."""
        return self.size + self.places


@cache
def scene_layout(axes: Axes) -> RecordLayout:
    each, places = (axes.size,), (axes.places,)
    return RecordLayout(
        # Tallies, which fade. They come first, and `frames` last of them.
        scores=(SCORE_BINS,),  # all detections
        steady=(SCORE_BINS,),  # those that were the third in a row, or later, of a track
        newcomers=(SCORE_BINS,),  # those that no track explained
        lasted=(SCORE_BINS,),  # newcomers that proved to be objects
        vanished=(SCORE_BINS,),  # and that did not
        taken=(len(STANDINGS), SCORE_BINS),  # detections by the standing of the track that took them
        sought=(len(STANDINGS), GAP_BINS),
        found=(len(STANDINGS), GAP_BINS),
        speeds=each,  # the sum of newcomers' squared rates
        launches=(),
        lessons=(),  # frames that taught the noise
        detections=(),
        frames=(),
        # Estimates.
        centre=each,
        spread=each,  # the variance of the readings about `centre`
        log_noise=(axes.size, len(NOISES)),  # over the first guess
        information=(axes.size, len(NOISES), len(NOISES)),
        shake=places,  # the variance of the shift that all objects share in a frame
        shifts=(),
        newcomer_rate=(),  # a frame
        unit=(),  # of points' lengths; a box is its own
        # Settings: a user's variances, or 0, and the log-odds of `min_score`, or NaN.
        given_error=(),
        given_push=(),
        given_speed=(),
        given_threshold=(),
        patience=(),
        # This frame's.
        interval=(),
        noise=(axes.size, len(NOISES), FILTERS),  # variances, for a box over its squared size
        speed=each,
        start_threshold=(),
        faintest=(),
        spacing=(),
        newcomer_density=(),
        score_ratio=(len(STANDINGS), SCORE_BINS),  # how much likelier a score is from a track than from a newcomer
        detect=(len(STANDINGS), GAP_BINS),
        returns=(len(STANDINGS), GAP_BINS),  # the chance of being found again at all
        shift=places,
        shift_var=places,
        kick=places,
        last_key=(),
        last_id=(),
    )


@cache
def track_layout(axes: Axes) -> RecordLayout:
    return RecordLayout(
        filters=(axes.size, len(AxisBelief._fields), FILTERS),
        scale=(axes.size,),  # the squared unit of each axis's noise
        key=(),  # given at birth
        id=(),  # given on confirmation, and 0 until then
        detection=(),  # its row in this frame, or -1
        hits=(),
        streak=(),
        misses=(),
        unseen=(),  # the time since its last detection
        birth_bin=(),
        is_written_off=(),  # whether it is counted among the newcomers that vanished
        doubt=(),  # the share of newcomers with its last score that vanish
        existence=(),  # the odds that it is a lasting object, and not clutter
        is_lasting=(),
        score_sum=(),  # of recent log-odds
        score_count=(),
        standing=(),
        is_shown=(),
        prior_odds=(),  # of being detected in this frame
        jolt_chance=(),
        jolt_var=(),
        error_factor=(),  # of its last detection, for the smoother
        jolt=(),
        lead=(),  # of its last score over the threshold
    )


DETECTION = RecordLayout(log_odds=(), bin=(), error_factor=(), is_taken=())
PAIR = RecordLayout(odds=(), misfit=(), jolted=())
