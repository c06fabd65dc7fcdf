"""An error about a table that a caller can reword for its own users."""

from typing import SupportsIndex

from ...errors import DataError


class TableError(DataError):
    """A fault in a table, with the row at fault (from 0) and the keyword argument that settles it, if any.

    The text of `cause` holds `{option}` where that argument is named, so that a command can name its flag instead.
    """

    def __init__(self, cause: str, row: int | None = None, option: str = "") -> None:
        super().__init__(cause, row, option)
        self.cause, self.row, self.option = cause, row, option

    def naming(self, option: str) -> str:
        """The cause, with this spelling of the option."""
        return self.cause.replace("{option}", option)

    def with_remedy(self, remedy: str, option: str = "") -> "TableError":
        """The same fault, for a caller whose users must mend it another way. A remedy follows the last semicolon."""
        return TableError(f"{self.cause.rpartition(';')[0]}; {remedy}", self.row, option)

    def __str__(self) -> str:
        return ("" if self.row is None else f"row {self.row}: ") + self.naming(f"{self.option}=")


def quoted(*texts: object) -> str:
    """Users' text made fit for a one-line message: quoted, short, and with control characters spelled out."""
    shown = [repr(text if len(text) <= 40 else text[:40] + "...") for text in map(str, texts[:8])]
    return ", ".join(shown) + (f" and {len(texts) - 8} more" if len(texts) > 8 else "")


def counted(count: SupportsIndex, noun: str) -> str:
    """A count with its noun, such as "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
