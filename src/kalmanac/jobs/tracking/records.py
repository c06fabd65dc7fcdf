"""Named fields in a row of floats, for kernels and for NumPy alike."""

from functools import cached_property
from typing import Any

import numpy as np

from ...compiler.graph import Value
from ...compiler.program import Program, View
from ...engine.fields import Fields

Shapes = dict[str, tuple[int, ...]]


class RecordLayout(Fields):
    @cached_property
    def starts(self) -> dict[str, int]:
        return {name: span.start for name, span in self.spans.items()}

    def field(self, rows: np.ndarray, name: str) -> np.ndarray:
        """A view of one field of a row, or of every row."""
        if not (shape := self.shapes[name]):
            return rows[..., self.starts[name]]
        return rows[..., self.spans[name]].reshape(*rows.shape[:-1], *shape)

    def row(self, **values: float) -> np.ndarray:
        """A row of zeros, but for these fields."""
        row = np.zeros(self.size)
        for name, value in values.items():
            self.field(row, name)[...] = value
        return row

    def one(self, p: Program, name: str) -> "RecordView":
        """A kernel's next argument: one row."""
        return RecordView(self, p.array(name, (self.size,), writable=True))

    def many(self, p: Program, name: str) -> "Records":
        """A kernel's next argument: rows along the axis `name`."""
        return Records(self, p.array(name, (name, self.size), writable=True))


class RecordView:
    """One row in a kernel. A number is loaded and stored as an attribute, and an array is a `View`."""

    layout: RecordLayout
    row: View

    def __init__(self, layout: RecordLayout, row: View) -> None:
        vars(self).update(layout=layout, row=row)

    def __getattr__(self, name: str) -> Any:
        start, shape = self.layout.starts[name], self.layout.shapes[name]
        return self.row.part(start, *shape) if shape else self.row[start]

    def __setattr__(self, name: str, value: Value) -> None:
        self.row.part(self.layout.starts[name], *self.layout.shapes[name]).write(value)


class Records:
    """Rows in a kernel."""

    def __init__(self, layout: RecordLayout, rows: View) -> None:
        self.layout, self.rows = layout, rows

    def __getitem__(self, index: Value) -> RecordView:
        return RecordView(self.layout, self.rows[index])
