"""Fuse each product into the sum that is its only use.

LLVM would do so too, but by rules that differ with its target and its effort, and the last digits would follow them.
"""

from collections import defaultdict
from typing import NamedTuple


class _Product(NamedTuple):
    factors: list[str]
    block: list[str]
    names: list[str]  # its own, and that of each negation on the way here


class _Sum(NamedTuple):
    name: str
    terms: list[str]
    is_difference: bool
    width: int
    block: list[str]


def vector_type(width: int) -> str:
    return "double" if width == 1 else f"<{width} x double>"


class Fusion:
    """It is told of the arithmetic as that is printed, and of every use of a name."""

    def __init__(self) -> None:
        self.uses: defaultdict[str, int] = defaultdict(int)
        self.products: dict[str, _Product] = {}
        self.sums: dict[str, _Sum] = {}  # by line
        self.declarations: set[str] = set()

    def note(self, op: str, name: str, args: list[str], width: int, block: list[str]) -> None:
        """The line that defines `name` is the last of the block."""
        if op == "mul":
            self.products[name] = _Product(args, block, [name])
        elif op == "neg" and (product := self.products.get(args[0])):
            self.products[name] = product._replace(names=[*product.names, name])
        elif op in ("add", "sub") and (args[0] in self.products or args[1] in self.products):
            self.sums[block[-1]] = _Sum(name, args, op == "sub", width, block)

    def fused(self, lines: list[str]) -> list[str]:
        """The products stay, unused, for LLVM to drop."""
        return [(line in self.sums and self._fused(self.sums[line])) or line for line in lines]

    def _fused(self, total: _Sum) -> str | None:
        for place in (0, 1):
            product = self.products.get(total.terms[place])
            if product and product.block is total.block and all(self.uses[name] == 1 for name in product.names):
                break
        else:
            return None
        of, args, lines = vector_type(total.width), [*product.factors, total.terms[1 - place]], []
        flips = len(product.names) - 1 + (total.is_difference and place == 1)
        for i in [0] * (flips % 2) + [2] * (total.is_difference and place == 0):
            lines.append(f"{total.name}.{i} = fneg {of} {args[i]}")
            args[i] = f"{total.name}.{i}"
        function = f"{of} @llvm.fmuladd.{f'v{total.width}' if total.width > 1 else ''}f64"
        self.declarations.add(f"declare {function}({of}, {of}, {of})")
        return "\n".join([*lines, f"{total.name} = call {function}({', '.join(f'{of} {arg}' for arg in args)})"])
