"""Heights and accuracies whose unit is in their cells, as in `492 ft`, or in a column beside them."""

from collections.abc import Mapping

import polars as pl

from .headers import bare, named_unit, unused, words
from .numerals import cells, decimal_mark, holds_numbers, numbers

_LENGTH_WORDS = {"alt", "altitude", "ele", "elev", "elevation", "height", "accuracy", "hacc", "eph", "epe", "ehpe"}
_WITH_UNIT = r"(?i)^±?\s*([-+−]?[\d.,]*\d\.?)\s*([a-z]+|')?(?: a?msl| (above|below) sea level)?$"


def with_units_named(frame: pl.DataFrame, units: Mapping[str, float]) -> pl.DataFrame:
    """The table with such columns as bare numbers, and their unit in the name unless it is the metre.

    `units` gives the metres in each spelling. A column that mixes units becomes metres.
    """
    for column in frame:
        if _LENGTH_WORDS & set(words(column.name)) and (found := _split(column, frame, units)):
            values, spellings = found
            sizes = spellings.replace_strict(units, return_dtype=pl.Float64)
            unit = spellings[0] if sizes.n_unique() == 1 else "m"
            if sizes.n_unique() > 1:
                metres = numbers(values, decimal_mark(frame.with_columns(values))) * sizes.to_numpy()
                values = pl.Series(values.name, metres.round(4), nan_to_null=True)
            named = named_unit(column.name, units) or 1.0
            name = column.name if named == units[unit] else unused(f"{bare(column.name)} [{unit}]", frame.columns, "_")
            frame = frame.with_columns(values).rename({column.name: name})
    return frame


def _split(column: pl.Series, frame: pl.DataFrame, units: Mapping[str, float]) -> tuple[pl.Series, pl.Series] | None:
    """The numbers and each row's unit, if the cells give one. A row that gives none has its neighbour's."""
    values = column
    if column.dtype == pl.String and not holds_numbers(column):
        text = cells(column)
        if not text.drop_nulls().head(100).str.contains(_WITH_UNIT).any():
            return None
        values, spellings, side = text.str.extract_groups(_WITH_UNIT).struct.unnest()
        is_below = (side.str.to_lowercase() == "below").fill_null(False)
        # A mistyped cell stays, to be reported by its row.
        values = ("-" + values).zip_with(is_below, values).fill_null(text).alias(column.name)
    else:
        own = words(column.name)
        beside = [name for name in frame.columns if words(name) in ([*own, "unit"], [*own, "units"])]
        if not beside or any(word in units for word in own):
            return None
        spellings = cells(frame[beside[0]])
    spellings = spellings.str.to_lowercase().replace(["'", "f"], "ft")
    if not spellings.count() or not spellings.drop_nulls().is_in(list(units)).all():
        return None
    return values, spellings.fill_null(strategy="forward").fill_null(strategy="backward")
