"""The check that a sensor of counts has been given counts."""

import numpy as np

from ..engine.method import examples_of
from ..errors import DataError
from ..model.counts import Counts
from ..model.model import title
from ..timeline.arrays import label_of
from ..timeline.timeline import Timeline
from ..tracing.function import TracedModel


def require_counts(traced: TracedModel, timeline: Timeline) -> None:
    for name, examples in examples_of(traced.model, timeline)[1].items():
        if not all(issubclass(kind, Counts) for kind in traced.sensor(name, examples).kinds):
            continue
        values = timeline.feeds[name].values
        if (is_bad := (values < 0) | (values > np.floor(values))).any():
            series, row, _ = place = np.argwhere(is_bad)[0].tolist()
            raise DataError(
                f"{label_of(name)} is {values[tuple(place)]:g} at "
                f"{timeline.place(row, series)}, but the {title(name)} reads counts, which are whole numbers from 0: "
                "mark a missing one with NaN, and put an exposure or a unit into the rate"
            )
