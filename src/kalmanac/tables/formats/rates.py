"""Times from a rate that a file states above its table."""

import re
from dataclasses import replace

import numpy as np
import polars as pl

from ..columns.counters import unwrapped
from ..columns.errors import TableError
from ..columns.headers import unused, words
from ..columns.numerals import holds_numbers, numbers
from ..columns.times import find_times, usual_step
from .source import InputFile

_RATE = re.compile(
    r"(?:sampl[a-z]*|update|output|data|frame|log[a-z]*)[ _]?(?:rate|freq[a-z]*)"
    r"(?=.*hz)\W*(k?hz)?\W*(\d+(?:[.,]\d{1,2}\b|\.\d+)?)(?![.,]?\d) ?(k?hz)?",
    re.IGNORECASE,
)


def with_stated_rate(source: InputFile, above: list[str]) -> InputFile:
    """The table with the interval that the lines above it state, unless it has times of its own."""
    rates = {
        float(number.replace(",", ".")) * (1000 if "k" in (before + after).lower() else 1)
        for line in above
        for before, number, after in _RATE.findall(line)
        if before or after
    }
    if len(rates) != 1 or not (rate := rates.pop()):
        return source
    frame = source.frame
    try:
        counts = _counts(frame, rate)
    except TableError:
        return source  # the job names the fault in its times
    if counts is None:
        return source
    notes = [*source.notes, f"The header gives a rate of {rate:g} Hz."]
    if (np.diff(counts) == 1).all():
        return replace(source, notes=notes, settled={"interval": 1 / rate})
    time = pl.Series(unused("time [s]", frame.columns, "_"), ((counts - counts[0]) / rate).round(9), nan_to_null=True)
    return replace(source, frame=frame.insert_column(0, time), notes=notes, settled={"time": time.name})


def _counts(frame: pl.DataFrame, rate: float) -> np.ndarray | None:
    """Each row's number among the samples, some of which may be lost. None if the table has times in a known unit."""
    try:
        times = find_times(frame, None, None, None, ".")
    except TableError as error:
        if error.option != "interval":
            raise
        counters = [x for x in frame if words(x.name)[-1:] == ["counter"] and holds_numbers(x)]
        ticks = unwrapped(numbers(counters[0])) if counters else np.arange(frame.height, dtype=float)
        return ticks if (np.diff(ticks) > 0).all() else np.arange(frame.height, dtype=float)
    step = usual_step(times.values)
    if times.in_seconds or not (np.diff(times.values) > 0).all() or abs(step * rate - 1) < 0.2:
        return None
    return np.append(0, np.cumsum(np.maximum((np.diff(times.values) / step).round(), 1)))
