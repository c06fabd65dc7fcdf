"""Where the table is in a delimited text file: its separator and its header, below whatever title stands above."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from itertools import takewhile

from ..columns.headers import unused
from ..columns.numerals import MISSING

_SEPARATORS = ",;\t| "
# A number, a date or a time, as against a name.
_VALUE = re.compile(
    r"[-+−(]?[.,]?\d[-+\d\s.,:/'’)TZeE]*( ?([AP]M|UTC|GMT))?|.*\d:\d\d.*|.*\b[A-Za-z]{3}\w*[- ](\d+,? )?\d{4}"
)
_UNIT = re.compile(r"[\[(].*[\])]|\W*|°?[^\W\d]{1,3}(/\w+)?|degrees?|seconds|meters|metres")


@dataclass(frozen=True)
class TextLayout:
    separator: str
    header: list[str]  # as written, to know it again where logs were joined end to end
    names: list[str]  # distinct, and none of them empty
    skip: int  # lines above the first row of data


def find_layout(head: list[str]) -> TextLayout | None:
    """The layout under which the most columns of values have a name, or None if there is no header."""
    found = [scored for separator in _SEPARATORS if (scored := _with_separator(head, separator))]

    def rank(scored: tuple[int, TextLayout]) -> tuple[bool, bool, int]:
        named, layout = scored
        # Spaces also stand inside names and times, so they separate only where nothing else does.
        return named > 0, layout.separator != " ", named

    return max(found, key=rank)[1] if found else None


def is_filler(row: list[str]) -> bool:
    """Whether a row is blank, a comment or a code fence."""
    text = "".join(row).strip()
    return not text or (len(row) == 1 and text.startswith(("#", "```")))


def _with_separator(head: list[str], separator: str) -> tuple[int, TextLayout] | None:
    reader = csv.reader(head, delimiter=separator, skipinitialspace=True)
    rows = [([cell.strip() for cell in row], reader.line_num) for row in reader if not is_filler(row)]
    body = [row for row, _ in rows[len(rows) // 2 :]]
    values = Counter(k for row in body for k, cell in enumerate(row) if _VALUE.fullmatch(cell))
    texts = Counter(k for row in body for k, cell in enumerate(row) if _is_text(cell))
    measured = {k for k in values if values[k] >= texts[k]}
    if not measured:
        return None

    def names_in(row: list[str]) -> int:
        return len({cell for k, cell in enumerate(row) if k in measured and _is_text(cell)})

    def is_data(row: list[str]) -> bool:
        return not names_in(row) and len(row) > max(max(measured), 1) and sum(map(bool, row)) > 1

    above = [row for row, _ in takewhile(lambda numbered: not is_data(numbered[0]), rows[:-1])]
    # Of equals, the header is the lowest, unless that is a row of units.
    at = max(range(len(above)), key=lambda k: (names_in(above[k]), not _is_units(above[k]), k), default=None)
    if at is None or not names_in(above[at]):
        return None
    header, skip = rows[at]
    if len(header) == 1 and max(measured) > 0:  # a title, over a table with no header
        return None
    names = header
    if _is_units(units := rows[at + 1][0]):
        skip = rows[at + 1][1]
        units = [unit.strip("[]()-") for unit in units] + [""] * len(header)
        names = [f"{name} [{unit}]" if unit else name for name, unit in zip(header, units, strict=False)]
    distinct: list[str] = []
    for k, name in enumerate(names):
        distinct.append(unused(name.removeprefix("#").strip() or f"unnamed_{k + 1}", distinct, "_2"))
    return (names_in(header) if len(header) > 1 else 0), TextLayout(separator, header, distinct, skip)


def _is_text(cell: str) -> bool:
    return cell.lower() not in MISSING and not _VALUE.fullmatch(cell)


def _is_units(row: list[str]) -> bool:
    return all(map(_UNIT.fullmatch, row)) and not any(map(_VALUE.fullmatch, row))
