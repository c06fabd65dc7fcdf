"""What the columns of a table to smooth mean: by the user's options, by its dialect, or by their headers."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from ...tables.columns import headers
from ...tables.columns.errors import TableError, quoted
from ...tables.columns.numerals import holds_numbers, numbers
from ...tables.columns.times import is_calendar_part, is_sorted, is_time_name
from ...tables.dialects import units
from ...tables.dialects.absent import missing_codes
from ...tables.dialects.known import DialectTable
from ...tables.dialects.positions import Positions, find_positions, named_roles, named_units, spelled
from .options import Options
from .plan import MIN_READINGS


@dataclass(frozen=True)
class ChosenColumns:
    """What to smooth: a track if there is one, and other columns, with NaN for no reading."""

    positions: Positions | None
    series: dict[str, np.ndarray]
    notes: list[str]

    @property
    def heights(self) -> list[str]:
        return self.positions.named("altitude", "height") if self.positions else []

    @property
    def names(self) -> list[str]:
        return [*(self.positions.names if self.positions else ()), *self.series]


def choose(known: DialectTable, candidates: list[str], options: Options) -> ChosenColumns:
    """Among the `candidates`, the track and its heights, or else every column of readings, or those that were named."""
    frame, decimal = known.frame, known.decimal
    roles = named_roles(options.roles, candidates)
    given = named_units(options.units, candidates)
    named = None if options.columns is None else headers.find_all(options.columns, candidates, "columns")
    positions = find_positions(known, candidates if named is None else named, roles, given)
    if named is None:
        pool = candidates if positions is None else _heights(positions, candidates)
        named = [name for name in candidates if name in pool and _is_reading(frame[name], decimal)]
    if not named and not positions:
        cause = f"besides the time, no column of {quoted(*frame.columns)} has {MIN_READINGS} or more numbers to smooth"
        raise TableError(cause)
    for option in ("drift", "roles"):
        if getattr(options, option) is not None and not positions:
            raise TableError("{option} is for a GPS track, and this table has no latitude and longitude", option=option)

    of_track = [*positions.names, *positions.measures] if positions else []
    if idle := [name for name in given if name not in (*of_track, *named)]:
        raise TableError(f"{{option}} names {quoted(*idle)}, which is neither smoothed nor used", option="units")
    chosen = ChosenColumns(positions, {}, [*known.notes(), *(positions.notes if positions else ())])
    for name in named:
        if positions and name in chosen.heights:
            chosen.series[name] = positions.measures[name].values
        elif not positions or name not in positions.names:
            values = numbers(frame[name], decimal)
            if (is_code := missing_codes(values)).any():
                codes = " and ".join(f"{code:g}" for code in np.unique(values[is_code])[:3])
                chosen.notes.append(f"Took {codes} in {quoted(name)} to mean no reading.")
                values[is_code] = np.nan
            chosen.series[name] = values * units.size(given[name], {}, name) if name in given else values
    return chosen


def _heights(positions: Positions, candidates: list[str]) -> list[str]:
    """With those that only their headers call heights, so that a mistyped cell in one is reported."""
    roles = ("altitude", "height")
    return positions.named(*roles) + [x for x in candidates if x not in positions.measures and spelled(x) in roles]


def _is_reading(column: pl.Series, decimal: str) -> bool:
    if headers.is_label(column.name) or is_calendar_part(column) or not holds_numbers(column):
        return False
    values = numbers(column, decimal)
    values = values[~np.isnan(values)]
    return len(values) >= MIN_READINGS and not (is_time_name(column.name) and is_sorted(values))
