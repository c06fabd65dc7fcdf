"""Numbers as people write them in a table."""

import re

import numpy as np
import polars as pl

from .errors import TableError, quoted

MISSING = ["", "na", "n/a", "nan", "-nan", "nat", "null", "none", "nil", "<na>", "\\n", "-", "--", "–", "—", "?", "."]
MISSING += ["#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!", "#nv", "---", "----", "invalid"]
_LONGEST_MISSING = max(map(len, MISSING))
_SAMPLED = 1000  # cells that tell what a column holds
_CODE = r"^\s*0[0-9]{2,}\s*$"

_GROUPING = {".": "[,'’ \u00a0\u202f]", ",": "[.'’ \u00a0\u202f]"}
NUMERAL = {
    mark: rf"^[-+−]?(([1-9][0-9]{{0,2}}({group}[0-9]{{3}})+|[0-9]+)([{mark}][0-9]*)?|[{mark}][0-9]+)([eE][-+]?[0-9]+)?$"
    for mark, group in _GROUPING.items()
}


def is_missing(cell: str) -> bool:
    """Whether the text means "no value". Loggers also fill a field with stars."""
    return cell.lower() in MISSING or not cell.strip("*")


def cells(column: pl.Series) -> pl.Series:
    """A column as trimmed text, with null for each spelling of "no value"."""
    if column.dtype.is_nested() or column.dtype == pl.Binary:  # no text to speak of
        return pl.Series(column.name, dtype=pl.String).clear(len(column))
    text = (column.to_physical() if column.dtype == pl.Duration else column).cast(pl.String).str.strip_chars()
    short = text.filter((text.str.len_bytes() <= _LONGEST_MISSING) | text.str.starts_with("*"))
    spellings = short.filter(~short.str.contains("[0-9]$")).unique().to_list() if len(short) else []
    missing = [each for each in spellings if is_missing(each)]
    return text.replace(missing, None) if missing else text


def sample(column: pl.Series) -> pl.Series:
    """Enough of a column's filled cells, from end to end, to tell what it holds."""
    return column.drop_nulls().gather_every(column.count() // _SAMPLED + 1)


def holds_numbers(column: pl.Series) -> bool:
    """Whether a column is meant as numbers, even if some cells are mistyped. Codes such as 007 are not."""
    if column.dtype != pl.String:
        return column.dtype.is_numeric()
    some = sample(column)
    if len(some) and not re.match(_CODE, some[0]) and _plain_numbers(some) is not None:
        return True
    text = cells(some).drop_nulls()
    if len(text) < _SAMPLED / 4 < column.count():  # the values may hide among many spellings of "no value"
        text = sample(cells(column))
    numeric = text.str.contains(NUMERAL["."]) | text.str.contains(NUMERAL[","])
    numeric |= text.str.contains(r"^(\([\d.,]+\)|[\d.,]+-)$")  # an accountant's negatives: refused by name, later
    return 2 * numeric.sum() >= len(text) > 0 and not text.str.contains(_CODE).all()


def decimal_mark(frame: pl.DataFrame, given: str | None = None) -> str:
    """The table's decimal mark: the user's, or else the one that most cells need in order to be numbers at all."""
    if given is not None:
        if given not in (".", ","):
            raise TableError(f"{{option}} is '.' or ',', not {quoted(given)}", option="decimal")
        return given
    texts = [column for column in frame if column.dtype == pl.String]
    commas = [column for column in texts if column.str.contains(",", literal=True).any() and holds_numbers(column)]
    if not commas:
        return "."
    lead = 0
    for text in map(cells, filter(holds_numbers, texts)):
        lead += int(text.str.contains(NUMERAL["."]).sum()) - int(text.str.contains(NUMERAL[","]).sum())
    if lead == 0:
        row = commas[0].str.contains(",", literal=True).arg_true()[0]
        cause = f"the comma in {quoted(commas[0][row])} may mark decimals or thousands"
        raise TableError(cause + "; give the decimal mark with {option}", row, "decimal")
    return "." if lead > 0 else ","


def with_decimal_point(column: pl.Series, decimal: str) -> pl.Series:
    """A column that is wholly numbers with decimal commas, respelled with points; any other column as it is."""
    if decimal == "." or column.dtype != pl.String or not column.str.contains(",", literal=True).any():
        return column
    text = cells(column)
    return _respelled(text, decimal).fill_null(column) if text.str.contains(NUMERAL[decimal]).all() else column


def numbers(column: pl.Series, decimal: str = ".") -> np.ndarray:
    """A column as floats, with NaN where there is no value. Any other cell that is no finite number is an error."""
    if column.dtype.is_numeric():
        values = column.cast(pl.Float64)
        bad = values.is_infinite()
    elif decimal == "." and (plain := _plain_numbers(column)) is not None:
        return plain.to_numpy(writable=True)
    else:
        text = cells(column)
        values = text.cast(pl.Float64, strict=False)
        bad = ~values.is_finite()
        if decimal == "," or values.null_count() > text.null_count():
            values = _respelled(text, decimal).cast(pl.Float64, strict=False)
            bad = ~text.str.contains(NUMERAL[decimal]) | values.is_infinite()
    if bad.any():
        row = bad.arg_true()[0]
        cause = f"{quoted(column[row])} in column {quoted(column.name)} is not a finite number"
        raise TableError(f"{cause} such as -12{decimal}5; correct it or leave the cell empty", row)
    return values.to_numpy(writable=True)


def _plain_numbers(column: pl.Series) -> pl.Series | None:
    """The numbers, if every cell is one as it stands. Most columns are, and tidying them takes far longer."""
    values = column.cast(pl.Float64, strict=False) if column.dtype == pl.String else None
    return values if values is not None and values.is_finite().sum() == column.count() else None


def _respelled(text: pl.Series, decimal: str) -> pl.Series:
    return text.str.replace_all(_GROUPING[decimal], "").str.replace_many([decimal, "−"], [".", "-"])
