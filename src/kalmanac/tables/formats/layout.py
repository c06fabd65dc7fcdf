"""Where the table is in a delimited text file: its separator and its header, below whatever title stands above."""

import csv
import re
from dataclasses import dataclass, replace
from itertools import accumulate, takewhile, zip_longest
from operator import itemgetter

from ..columns.headers import unused
from ..columns.numerals import is_missing
from .known_layouts import HEADERLESS, KIND_HEADERS, REMARKS, ROW_LABELS, SPANS

_SEPARATORS = ",;\t| "
_COMMENT_MARKS = ("#", "%", "//")
# A number, a date or a time, as against a name.
_VALUE = re.compile(
    r"[-+−(]?[.,]?\d[-+\d\s.,:/'’)TZeE]*( ?([AP]M|UTC|GMT))?|.*\d:\d\d.*|.*\b[A-Za-z]{3}\w*[- ](\d+,? )?\d{4}"
)
_UNIT = re.compile(r"[\[(].*[\])]|\W*|°?[^\W\d]{1,3}(/\w+)?|degrees?|seconds|meters|metres")
_COMMON_UNIT = re.compile(
    r"[\[(]?(deg(rees?)?|ft|kt|m|mm|s|ms|g|rad|km|utc|unix|y+-mm-dd|hh:mm(:ss)?)([ /_].*)?[\])]?", re.IGNORECASE
)
_FIELD_FORMAT = re.compile(r"\d+[sdn]")  # an RDB table gives each column's width and type under its name
_DATE_AND_CLOCK = re.compile(r"\d+[-/.]\d+[-/.]\d+ \d+:\d\d\S*")


@dataclass(frozen=True)
class TextLayout:
    separator: str
    header: list[str]  # as written, to know it again where logs were joined end to end
    names: list[str]  # of each cell of a row: distinct, and none of them empty
    skip: int  # lines above the first row of data
    spans: tuple[tuple[str, ...], ...] = ()  # cells that make one column, which has the name of the first


def find_layout(head: list[str]) -> TextLayout | None:
    """The layout under which the most columns of values have a name, or None if there is no header."""
    for known in HEADERLESS:
        if re.match(known.first_line, "".join(head[:1])):
            rows = head[known.skip :]
            if any(row.strip().count(known.separator) + 1 == len(known.names) for row in rows):
                return TextLayout(known.separator, [], list(known.names), known.skip, known.spans)
    text = "".join(head)
    marks = [separator for separator in _SEPARATORS if separator != " " and separator in text]
    found = [scored for separator in marks if (scored := _with_separator(head, separator))]
    # Spaces also stand inside names and times, so they separate only where nothing else does.
    if not any(named for named, _ in found):
        absent = [separator for separator in _SEPARATORS if separator not in text][:1]  # it leaves the lines whole
        rest = [*absent, " "] if " " in text else absent
        found += [scored for separator in rest if (scored := _with_separator(head, separator))]
        found.sort(key=lambda scored: _SEPARATORS.index(scored[1].separator))
    return _as_remarked(max(found, key=itemgetter(0))[1], head) if found else None


def _as_remarked(layout: TextLayout, head: list[str]) -> TextLayout:
    above = "".join(head[: layout.skip])
    meant = {old: new for remark, names in REMARKS.items() if remark in above for old, new in names.items()}
    return replace(layout, names=[meant.get(name, name) for name in layout.names])


def find_kinds(head: list[str]) -> dict[str, TextLayout]:
    """The layout of each kind of row, if rows begin with their kind, and lines above give each kind's header."""
    for form in KIND_HEADERS:
        declared = [found for line in head if line.startswith(form.start) and (found := re.match(form.pattern, line))]
        names = {form.prefix + found[1]: found[2].strip().split(",") for found in declared}
        rows = (line.strip().split(",") for line in head)
        if names and any(row[0] in names and any(_VALUE.fullmatch(cell.strip()) for cell in row) for row in rows):
            return {kind: TextLayout(",", [], _distinct([kind, *own]), 0) for kind, own in names.items()}
    return {}


def is_filler(row: list[str]) -> bool:
    """Whether a row is blank, a comment or a code fence."""
    text = "".join(row).strip()
    return not text or (len(row) == 1 and text.startswith((*_COMMENT_MARKS, "```")))


def _with_separator(head: list[str], separator: str) -> tuple[int, TextLayout] | None:
    reader = csv.reader(head, delimiter=separator, skipinitialspace=True)
    rows = [([cell.strip() for cell in row], reader.line_num) for row in reader if not is_filler(row)]
    body = [row for row, _ in rows[len(rows) // 2 :]]
    measured = {k for k, column in enumerate(zip_longest(*body, fillvalue="")) if _holds_values(column)}
    if not measured:
        return None

    def names_in(row: list[str]) -> int:
        return len({cell for k, cell in enumerate(row) if k in measured and _is_text(cell)})

    def is_data(row: list[str]) -> bool:
        return not names_in(row) and len(row) > max(max(measured), 1) and sum(map(bool, row)) > 1

    above = [row for row, _ in takewhile(lambda numbered: not is_data(numbered[0]), rows[:-1])]
    # Of equals, the header is the lowest, unless that is a row of units.
    rivals = [k for k, row in enumerate(above) if not _is_settings(row) and not all(map(_FIELD_FORMAT.fullmatch, row))]
    at = max(rivals, key=lambda k: (names_in(above[k]), not _is_units(above[k]), k), default=None)
    if at is None or not names_in(above[at]):
        return None
    header = above[at]
    if len(header) == 1 and max(measured) > 0:  # a title, over a table with no header
        return None
    names, last = _stacked(above, at)
    if _is_units(rows[last + 1][0]):
        last += 1
        names = _with_units(names, rows[last][0])
    elif at and _is_units_comment(above[at - 1], header):
        names = _with_units(names, above[at - 1])
    elif last + 1 < len(above) and _is_other_names(above[last + 1], header):
        last += 1
    while last + 1 < len(above) and last > at and not any(map(_VALUE.fullmatch, above[last + 1])):
        last += 1  # further headings, such as how each column was sampled
    names, spans = _over_cells(names, rows[last + 1][0], separator)
    is_split = len(header) > 1 and len(rows[last + 1][0]) + len(body[-1]) > 2
    return (names_in(header) if is_split else 0), TextLayout(separator, header, names, rows[last][1], spans)


def _stacked(above: list[list[str]], at: int) -> tuple[list[str], int]:
    """The names, and the last row of the header. Names that repeat are joined to the rows that tell them apart."""
    header = above[at]
    width = len(above[at])

    def joined(levels: list[int]) -> list[str]:
        *upper, lowest = (above[k] for k in sorted(levels))
        filled = map(_filled, upper)
        names = ["_".join(filter(None, parts)) if parts[-1] else "" for parts in zip(*filled, lowest, strict=True)]
        return [ROW_LABELS.get(lowest[0], names[0]), *names[1:]]

    def repeats(levels: list[int]) -> int:
        names = list(filter(None, joined(levels)))
        return len(names) - len(set(names))

    def is_level(k: int) -> bool:
        return len(above[k]) == width and not any(map(_VALUE.fullmatch, above[k]))

    below = takewhile(lambda k: is_level(k) and not _is_units(above[k]), range(at + 1, len(above)))
    levels = [at]
    for k in (*below, *takewhile(is_level, range(at - 1, -1, -1))):
        if repeats([*levels, k]) < repeats(levels) and not above[k][0].startswith("#"):
            levels.append(k)
    return (header, at) if repeats(levels) else (joined(levels), max(levels))


def _filled(row: list[str]) -> list[str]:
    """A row of names over groups of columns, each of which may be written only once."""
    filled = row[:1]
    for cell in row[1:]:
        filled.append(cell or filled[-1])
    return filled


def _with_units(names: list[str], units: list[str]) -> list[str]:
    units = [re.sub(r"^#\s*(?=.)", "", unit).strip("[]()-") for unit in units] + [""] * len(names)
    return [f"{name} [{unit}]" if unit else name for name, unit in zip(names, units, strict=False)]


def _over_cells(names: list[str], row: list[str], separator: str) -> tuple[list[str], tuple[tuple[str, ...], ...]]:
    """A name for each cell of a row, and the cells that share one name of the header."""
    words = [word for word in (re.sub(r"^(#|%|//)(\s+|$)", "", names[0]), *names[1:]) if word]
    if names[0] in _COMMENT_MARKS and separator != " " and len(names) == len(row):  # `#` over the rows' numbers
        return _distinct(["", *names[1:]]), ()
    counts: list[int] = []
    filled = len(row) - (not row[-1])
    for name in words:
        is_stamp = separator == " " and _DATE_AND_CLOCK.fullmatch(" ".join(row[sum(counts) :][:2]))
        counts.append(SPANS.get(name, 2 if is_stamp else 1))
    if sum(counts) != filled or not all(names[:-1]):
        is_commented = names[0].startswith(_COMMENT_MARKS) and all(names[:-1]) and len(words) == filled
        return _distinct(words if is_commented else names), ()
    distinct = _distinct([name for name, count in zip(words, counts, strict=True) for _ in range(count)])
    groups = (distinct[end - count : end] for count, end in zip(counts, accumulate(counts), strict=True))
    spans = tuple(tuple(group) for group in groups if len(group) > 1)
    return (distinct, spans) if spans or names[0].startswith(_COMMENT_MARKS) else (_distinct(names), ())


def _distinct(names: list[str]) -> list[str]:
    distinct: list[str] = []
    for k, name in enumerate(names):
        distinct.append(unused(name.removeprefix("#").strip() or f"unnamed_{k + 1}", distinct, "_2"))
    return distinct


def _holds_values(cells: tuple[str, ...]) -> bool:
    """Whether a column has numbers or times, and no more names than those."""
    others = [cell for cell in cells if not _VALUE.fullmatch(cell)]
    return len(cells) - len(others) >= max(sum(not is_missing(cell) for cell in others), 1)


def _is_text(cell: str) -> bool:
    return not is_missing(cell) and not _VALUE.fullmatch(cell)


def _is_units(row: list[str]) -> bool:
    are_common = 2 * sum(bool(_COMMON_UNIT.fullmatch(cell)) for cell in row) > sum(map(bool, row)) > 2
    return (are_common or all(map(_UNIT.fullmatch, row))) and not any(map(_VALUE.fullmatch, row))


def _is_other_names(row: list[str], header: list[str]) -> bool:
    """Whether a row names the same columns again, as a Garmin G3X does more briefly."""
    return 2 * len(set(filter(_is_text, row))) > len(header) > 2 and not any(map(_VALUE.fullmatch, row))


def _is_settings(row: list[str]) -> bool:
    """Whether a row is a comment that lists `key=value` pairs."""
    return row[0].startswith(_COMMENT_MARKS) and sum("=" in cell for cell in row) >= len(row) / 2


def _is_units_comment(row: list[str], header: list[str]) -> bool:
    """Whether a row above the header is a comment with a unit for each name."""
    if not row[0].startswith("#") or sum(map(bool, row)) > len(header) or len(row) < sum(map(bool, header)):
        return False
    return 3 * sum(bool(_COMMON_UNIT.fullmatch(cell.lstrip("# "))) for cell in row) > len(row)
