"""What is kept of the scene, of each track and of each detection."""

from functools import cache
from typing import NamedTuple

from ...trend import TrendBelief
from ..existence.fields import DETECTION_FIELDS, TRACK_FIELDS, scene_fields
from ..records import RecordLayout

ERROR, WALK, PUSH = NOISES = range(3)  # of a detection, of the place, and of the rate
FILTERS = 1 + len(NOISES)  # the real one, and one with each noise nudged, which gives the likelihood's gradient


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
        # Tallies, which fade with those of existence.
        speeds=each,  # the sum of newcomers' squared rates
        launches=(),
        lessons=(),  # frames that taught the noise
        **scene_fields(axes.size),
        # Estimates.
        log_noise=(axes.size, len(NOISES)),  # over the first guess
        information=(axes.size, len(NOISES), len(NOISES)),
        shake=places,  # the variance of the shift that all objects share in a frame
        shifts=(),
        unit=(),  # of points' lengths; a box is its own
        # Settings: a user's variances, or 0.
        given_error=(),
        given_push=(),
        given_speed=(),
        # This frame's.
        noise=(axes.size, len(NOISES), FILTERS),  # variances, for a box over its squared size
        speed=each,
        spacing=(),
        newcomer_density=(),
        shift=places,
        shift_var=places,
        kick=places,
    )


@cache
def track_layout(axes: Axes) -> RecordLayout:
    return RecordLayout(
        filters=(axes.size, len(TrendBelief._fields), FILTERS),
        scale=(axes.size,),  # the squared unit of each axis's noise
        **TRACK_FIELDS,
        jolt_chance=(),
        jolt_var=(),
        error_factor=(),  # of its last detection, for the smoother
        jolt=(),
    )


DETECTION = RecordLayout(**DETECTION_FIELDS, error_factor=())
PAIR = RecordLayout(odds=(), misfit=(), jolted=())
