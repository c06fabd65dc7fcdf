"""A table in any dialect, as the standard columns."""

from dataclasses import dataclass, field
from datetime import datetime

import numpy as np
import polars as pl

from ..columns import headers
from ..columns.numerals import decimal_mark, numbers
from .dialect import Dialect, TimeColumn
from .gnss import GNSS
from .imu import IMU
from .known import Known, measured
from .positions import ROLES, find_positions


@dataclass(frozen=True)
class Standard:
    """The table's rows, with standard columns in place of those that they came from."""

    frame: pl.DataFrame
    dialects: tuple[str, ...] = ()
    made: tuple[str, ...] = ()  # the standard columns, whose units are beyond doubt
    tracks: tuple[str, ...] = ()  # the columns that tell individuals apart
    notes: list[str] = field(default_factory=list)  # for the summary
    clock: TimeColumn | None = None  # the time column and its form, where only the dialect can tell


def standardize(frame: pl.DataFrame, decimal: str | None = None, named: tuple[str, ...] = ()) -> Standard:
    """One file may be in several dialects, as of its fixes and of its IMU. `named` columns stay as they are."""
    known = Known(frame, [*GNSS, *IMU], decimal or decimal_mark(frame), named)
    made, used, notes = {}, set(), known.notes()
    candidates = [name for name in frame.columns if name not in named]
    if positions := find_positions(known, candidates, {}, {}):
        found = {"lat": positions.lat, "lon": positions.lon}
        nowhere = np.isnan(positions.lat + positions.lon) | ((positions.lat == 0) & (positions.lon == 0))
        found = {role: np.where(nowhere, np.nan, values) for role, values in found.items()}
        used |= set(positions.sources)
        for name, measure in positions.measures.items():
            if measure.role not in found and name not in named:
                found[measure.role] = measure.values
                used.add(name)
        made = {role: pl.Series(role, values, nan_to_null=True) for role, values in found.items()}
        notes += positions.notes
    for name, dialect, terms in known.terms():
        if name not in ROLES:
            total = np.sum([measured(term, numbers(frame[term.header], known.decimal)) for term in terms], axis=0)
            made[name] = _column(name, total, dialect)
            used |= {term.header for term in terms}
    rest = [x.alias(headers.unused(x.name, made, "_input")) for x in frame if x.name not in used]
    table = pl.DataFrame([*made.values(), *rest])
    return Standard(table, known.titles(), tuple(made), known.tracks(), notes, known.clock())


def _column(name: str, values: np.ndarray, dialect: Dialect) -> pl.Series:
    column = pl.Series(name, values, nan_to_null=True)
    if name != "time" or dialect.epoch is None:
        return column
    since_1970 = column + datetime.fromisoformat(dialect.epoch).timestamp()
    return (since_1970 * 1e6).round().cast(pl.Int64).cast(pl.Datetime("us", "UTC"))
