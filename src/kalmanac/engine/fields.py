"""A record of named arrays in one flat vector, which is how a state or a report passes between calls."""

import math

import numpy as np

from ..compiler.program import View

Shape = tuple[int, ...]


class Fields:
    """The arrays lie in the order in which they are given."""

    def __init__(self, **shapes: Shape) -> None:
        self.shapes, self.size = shapes, 0
        self.spans: dict[str, slice] = {}
        for name, shape in shapes.items():
            self.spans[name] = slice(self.size, self.size + math.prod(shape))
            self.size = self.spans[name].stop

    def views(self, record: View) -> dict[str, View]:
        """Each field, inside a program."""
        starts = {name: span.start for name, span in self.spans.items()}
        return {
            name: record.part(starts[name], *shape) if shape else record.at(starts[name])
            for name, shape in self.shapes.items()
        }

    def split(self, records: np.ndarray) -> dict[str, np.ndarray]:
        """Each field of an array whose last axis is a record."""
        lead = records.shape[:-1]
        return {name: records[..., span].reshape(lead + self.shapes[name]) for name, span in self.spans.items()}
