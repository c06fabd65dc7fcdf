"""Which dialects a table is in, and what they say of its columns."""

import re
from collections.abc import Collection, Iterable, Iterator

import numpy as np
import polars as pl

from ..columns import headers
from ..columns.numerals import cells, holds_numbers, numbers
from .dialect import Dialect, NoFix, Term, TimeColumn

_Spellings = dict[str, str | None]


class DialectTable:
    """A table, and those of the dialects whose headers it has. `named` columns are the user's, and are not seen."""

    def __init__(
        self, frame: pl.DataFrame, dialects: Iterable[Dialect], decimal: str, named: Collection[str] = ()
    ) -> None:
        self.as_written = frame
        self.frame = frame  # less the words for "no reading"
        self.decimal = decimal
        names = [name for name in frame.columns if name not in named]
        self._exact: _Spellings = {headers.phrase(name): name for name in names}
        self._loose = _loose_spellings(names) | self._exact
        self.dialects = [each for each in dialects if self._is_in(each)]
        for _, _, terms in self.terms():
            for term in terms:
                self._drop_words(term)

    def _is_in(self, dialect: Dialect) -> bool:
        if not all(self.own(dialect, header) for header in dialect.known_by):
            return False
        if any(self.own(dialect, header) for header in dialect.unless):
            return False
        if (usual := dialect.usually) is None:
            return True
        parts = [numbers(self.frame[name], self.decimal) for x in usual.headers if (name := self.own(dialect, x))]
        values = parts[0] if len(parts) == 1 else np.linalg.norm(parts, axis=0)
        values = np.diff(values) if usual.of_steps else values
        values = values[abs(values) > 0]
        return bool(len(values)) and usual.low < np.median(values) <= usual.high

    def _drop_words(self, term: Term) -> None:
        """Empties the cells that say "no reading" in words, so that the rest of their column is numbers."""
        column = self.frame[term.header]
        words = [each for each in term.missing if isinstance(each, str)]
        if words and column.dtype == pl.String:
            self.frame = self.frame.with_columns(column.replace(words, None))

    def own(self, dialect: Dialect, header: str) -> str | None:
        """The table's name for one of a dialect's headers."""
        return (self._loose if dialect.is_loose else self._exact).get(headers.phrase(header))

    def terms(self) -> Iterator[tuple[str, Dialect, tuple[Term, ...]]]:
        """Each standard column that the table has all the terms of, with its own headers in them."""
        seen = set()
        for dialect in self.dialects:
            for name, terms in dialect.columns.items():
                owned = tuple(term._replace(header=own) for term in terms if (own := self.own(dialect, term.header)))
                if name == "time" and not all(self._runs(term.header) for term in owned):
                    continue
                if name not in seen and len(owned) == len(terms):
                    seen.add(name)
                    yield name, dialect, owned

    def _runs(self, name: str) -> bool:
        """Whether the device kept this clock going."""
        return cells(self.frame[name]).drop_nulls().n_unique() > 1

    def no_fix(self) -> np.ndarray:
        """The rows that the device marks as having no position."""
        return self._marked((dialect, rule) for dialect in self.dialects for rule in dialect.no_fix)

    def no_height(self) -> np.ndarray:
        """The rows that may have a position, but whose height the device marks as not measured."""
        return self._marked((dialect, rule) for dialect in self.dialects for rule in dialect.no_height)

    def _marked(self, rules: Iterable[tuple[Dialect, NoFix]]) -> np.ndarray:
        void = np.zeros(self.frame.height, bool)
        for dialect, rule in rules:
            if name := self.own(dialect, rule.header):
                void |= self._matches(self.frame[name], rule)
        return void

    def _matches(self, column: pl.Series, rule: NoFix) -> np.ndarray:
        if not holds_numbers(column):
            texts = [each.casefold() for each in rule.values if isinstance(each, str)]
            return cells(column).str.to_lowercase().is_in(texts).fill_null(False).to_numpy()
        found = numbers(column, self.decimal)
        codes = [each for each in rule.values if not isinstance(each, str)]
        return np.isin(found, codes) | (found < (-np.inf if rule.below is None else rule.below))

    def tracks(self) -> tuple[str, ...]:
        """The columns that tell several individuals apart."""
        names = (self.own(each, header) for each in self.dialects for header in each.tracks)
        return tuple(name for name in dict.fromkeys(names) if name and self.frame[name].n_unique() > 1)

    def clock(self) -> TimeColumn | None:
        """The time column, if the dialect has to say which it is or how it is written."""
        for dialect in self.dialects:
            for header, form in dialect.clocks:
                if (name := self.own(dialect, header)) and self._runs(name) and self._fits(name, form):
                    return TimeColumn(name, form)
        return None

    def _fits(self, name: str, form: str | None) -> bool:
        """Whether times are still in the device's own pattern. A spreadsheet may have rewritten them."""
        if form is None or "%" not in form:
            return True
        return self.frame[name].cast(pl.String).str.to_datetime(form, strict=False).count() > 0

    def notes(self) -> list[str]:
        titles = dict.fromkeys(each.name for each in self.dialects)
        return [f"Read as {' and '.join(titles)}."] if titles else []


def scale_of(term: Term, values: np.ndarray) -> float:
    """The term's scale, for a column with these numbers."""
    return 1.0 if term.if_whole and (values % 1 > 0).any() else term.scale


def measured(term: Term, values: np.ndarray) -> np.ndarray:
    """A column's numbers in the standard unit, with NaN for no reading."""
    scale = scale_of(term, values)
    if term.period:
        values = np.where(values < 0, (values + term.period).round(9), values)
    values = np.where(np.isin(values, [each for each in term.missing if not isinstance(each, str)]), np.nan, values)
    return scale * (np.sqrt(np.where(values > 0, values, np.nan)) if term.is_variance else values)


def _loose_spellings(names: list[str]) -> _Spellings:
    """Each name less its unit and any leading part of its path. What two names share stands for neither."""
    spellings: _Spellings = {}
    for name in names:
        path = re.split(r"[./]", headers.bare(name))
        for tail in {headers.phrase(" ".join(path[start:])) for start in range(len(path))}:
            spellings[tail] = None if tail in spellings else name
    return spellings
