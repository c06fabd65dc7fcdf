"""A table in any dialect, as the standard columns."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from ..columns import headers
from ..columns.numerals import decimal_mark, numbers
from ..columns.time_names import unit_symbol
from ..columns.times import find_times
from .absent import only_fixes
from .dialect import TimeColumn
from .gnss import GNSS
from .imu import IMU
from .known import DialectTable, measured
from .positions import ROLES, find_positions, named_roles
from .typed import time_column
from .units import Pairs


@dataclass(frozen=True)
class StandardTable:
    """The table's rows, with standard columns in place of those that they came from."""

    frame: pl.DataFrame
    made: tuple[str, ...] = ()  # the standard columns, whose units are beyond doubt
    tracks: tuple[str, ...] = ()  # the columns that tell individuals apart
    notes: list[str] = field(default_factory=list)  # for the summary
    clock: TimeColumn | None = None  # the time column and its form, where only the dialect can tell


def standardize(
    frame: pl.DataFrame, decimal: str | None = None, named: tuple[str, ...] = (), roles: Pairs | None = None
) -> StandardTable:
    """One file may be in several dialects, as of its fixes and of its IMU. `named` columns stay as they are."""
    known = DialectTable(frame, [*GNSS, *IMU], decimal_mark(frame, decimal), named)
    made: dict[str, pl.Series] = {}
    used: set[str] = set()
    notes = known.notes()
    candidates = [name for name in frame.columns if name not in named]
    if positions := find_positions(known, candidates, named_roles(roles, candidates), {}):
        found = dict(zip(("lat", "lon"), only_fixes(positions.lat, positions.lon), strict=True))
        used |= set(positions.sources)
        for name, measure in positions.measures.items():
            if measure.role not in found and name not in named:
                found[measure.role] = measure.values
                used.add(name)
        made = {role: pl.Series(role, values, nan_to_null=True) for role, values in found.items()}
        notes += positions.notes
    for name, _, terms in known.terms():
        if name == "time" and (unit := unit_symbol(terms[0].scale)):
            times = find_times(frame, terms[0].header, unit, None, known.decimal)
            made[name] = time_column(times, known.decimal).alias(name)
            used |= set(times.columns)
        elif name not in ROLES:
            parts = [measured(term, numbers(known.frame[term.header], known.decimal)) for term in terms]
            made[name] = pl.Series(name, np.sum(parts, axis=0), nan_to_null=True)
            used |= {term.header for term in terms}
    rest = [x.alias(headers.unused(x.name, made, "_input")) for x in frame if x.name not in used]
    table = pl.DataFrame([*made.values(), *rest])
    return StandardTable(table, tuple(made), known.tracks(), notes, known.clock())
