"""One exported function's body as text."""

from ..compiler.c import CPrinter, fits_float, narrowed, number
from ..compiler.graph import Node
from ..compiler.program import Memory
from . import avr
from .programs import CFunction

BY_WIDTH = "BY_WIDTH"
WIDTHS = f"""\
/* Where a double has only 32 bits, as on an AVR, the limits and tolerances are a float's. */
#if DBL_MANT_DIG >= 53
#define {BY_WIDTH}(wide, narrow) wide
#else
#define {BY_WIDTH}(wide, narrow) narrow
#endif"""


def spelled(x: float, single: bool) -> str:
    return number(x, single) if single or fits_float(x) else _by_width(x, narrowed(x))


def _by_width(wide: float, narrow: float) -> str:
    return f"{BY_WIDTH}({number(wide, False)}, {number(narrow, False)})"


class FunctionPrinter(CPrinter):
    """Spells the state as a struct, and the model's numbers as literals."""

    table_storage = avr.TABLE

    def __init__(self, function: CFunction) -> None:
        self.members = function.form.members
        statements = function.program.blocks[0]
        loaded = {(s[1].index, s[2], s[4]) for s in statements if s[0] == "load"}

        def is_idle(node: Node, memory: Memory, _start: Node, shift: int) -> bool:
            """Whether a store is to a place that the struct lacks, or of what is there already."""
            return self._member(memory, shift) == "" or (node.index, memory, shift) in loaded

        statements[:] = [s for s in statements if s[0] != "store" or not is_idle(*s[1:5])]
        tolerances = {index: _by_width(*values) for index, values in function.tolerances.items()}
        super().__init__(function.program, function.form.single, function.numbers | tolerances, function.known)

    def _member(self, memory: Memory, shift: int) -> str | None:
        """The member at a place in the state, "" if that place has none, or None for any other memory."""
        return next((key for key, span in self.members.items() if shift in span), "") if memory.name == "s" else None

    def place(self, memory: Memory, start: Node, shift: int) -> str:
        if not (member := self._member(memory, shift)):
            return super().place(memory, start, shift)
        if member in ("t", "coupled"):
            return f"s->{member}"
        return f"s->{member}[{self.index(start, shift - self.members[member].start)}]"

    def spelled(self, x: float) -> str:
        return spelled(x, self.single)
