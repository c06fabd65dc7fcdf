"""A table in a known dialect, as the standard columns."""

from dataclasses import dataclass, field
from datetime import datetime

import numpy as np
import polars as pl

from ..columns import headers
from ..columns.numerals import cells, decimal_mark, numbers
from .dialect import Dialect, NoFix, Term
from .gnss import GNSS
from .imu import IMU

DIALECTS = [*GNSS, *IMU]


@dataclass(frozen=True)
class Standard:
    """The table's rows, with standard columns in place of those that they came from."""

    frame: pl.DataFrame
    dialects: tuple[str, ...] = ()
    made: tuple[str, ...] = ()  # the standard columns, whose units are beyond doubt
    tracks: tuple[str, ...] = ()  # the columns that tell individuals apart
    notes: list[str] = field(default_factory=list)  # for the summary


def standardize(frame: pl.DataFrame, decimal: str | None = None, named: tuple[str, ...] = ()) -> Standard:
    """One file may be in several dialects, as of its fixes and of its IMU. `named` columns stay as they are."""
    names = {tuple(headers.words(name)): name for name in frame.columns if name not in named}

    def own(header: str) -> str | None:
        return names.get(tuple(headers.words(header)))

    if not (dialects := [each for each in DIALECTS if all(map(own, each.known_by))]):
        return Standard(frame)
    decimal, made, used = decimal or decimal_mark(frame), {}, set()

    def values(term: Term) -> np.ndarray:
        found = numbers(frame[own(term.header)], decimal)
        return np.where(np.isin(found, term.missing), np.nan, found * term.scale)

    def has_no_fix(rule: NoFix) -> np.ndarray:
        column = frame[own(rule.header)]
        if any(isinstance(each, str) for each in rule.values):
            return cells(column).is_in(rule.values).fill_null(False).to_numpy()
        found = numbers(column, decimal)
        return np.isin(found, rule.values) | (found < (-np.inf if rule.below is None else rule.below))

    for dialect in dialects:
        void = np.any([np.zeros(frame.height, bool), *(has_no_fix(x) for x in dialect.no_fix if own(x.header))], axis=0)
        for name, terms in dialect.columns.items():
            if name not in made and all(own(term.header) for term in terms):
                total = np.where(void & (name in ("lat", "lon")), np.nan, sum(map(values, terms)))
                made[name] = _column(name, total, dialect)
                used |= {own(term.header) for term in terms}
    rest = [x.alias(headers.unused(x.name, made, "_input")) for x in frame if x.name not in used]
    tracks = tuple(name for each in dialects for header in each.tracks if (name := own(header)))
    titles = tuple(dict.fromkeys(each.name for each in dialects))
    return Standard(
        pl.DataFrame([*made.values(), *rest]), titles, tuple(made), tracks, [f"Read as {' and '.join(titles)}."]
    )


def _column(name: str, values: np.ndarray, dialect: Dialect) -> pl.Series:
    column = pl.Series(name, values, nan_to_null=True)
    if name != "time" or dialect.epoch is None:
        return column
    since_1970 = column + datetime.fromisoformat(dialect.epoch).timestamp()
    return (since_1970 * 1e6).round().cast(pl.Int64).cast(pl.Datetime("us", "UTC"))
