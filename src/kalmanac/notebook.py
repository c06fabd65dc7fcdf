"""Results as HTML tables, for notebooks. Every cell is escaped."""

from collections.abc import Callable, Iterable, Sequence
from math import floor, isfinite, log10
from typing import Any

import numpy as np

MOST_COLUMNS, MOST_ROWS = 8, 20


def measured(value: float, std: float) -> str:
    """A value to the second digit of its standard deviation."""
    if not isfinite(std):
        return "unknown"
    digits = floor(log10(abs(value))) - floor(log10(std)) + 2 if value and std and isfinite(value) else 6
    return f"{value:#.{min(max(digits, 2), 15)}g} ± {std:#.2g}".replace(". ", " ").removesuffix(".")


def moment(t: Any) -> str:
    """A time with no more digits than it has."""
    if t.dtype.kind == "M":
        return str(np.datetime_as_string(t, unit="auto")).replace("T", " ")
    return f"{t / np.timedelta64(1, 's'):.12g} s" if t.dtype.kind == "m" else f"{t:.15g}"


def table(caption: str, header: Sequence[str], count: int, row: Callable[[int], Iterable[str]], most: int = 10) -> str:
    """`row(k)` gives the cells of each of `count` rows. Of more than `most`, only the first and the last are shown."""
    from html import escape

    rows = [row(k) for k in range(count if count <= most else most // 2)]
    if count > most:
        rows += [["…"] * len(header), *map(row, range(count - most // 2, count))]
    line = lambda tag, cells: "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"
    body = "".join(line("td", cells) for cells in rows)
    return (  # the classes keep MathJax from reading dollar signs as formulas
        f'<table class="tex2jax_ignore mathjax_ignore"><caption>{escape(caption)}</caption>'
        f"<thead>{line('th', header)}</thead><tbody>{body}</tbody></table>"
    )
