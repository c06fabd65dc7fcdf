"""What the printers share: walking a program, and placing each pure node where it is first needed."""

from bisect import bisect
from typing import Any

from .graph import Node
from .program import Program, Statement
from .schedule import needed


class Printer:
    """Subclasses give `literal`, `define`, and a `print_<name>` method for each kind of statement."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.names: dict[int, str] = {}
        self.lines: list[list[str]] = [[]]  # one list for each open block
        self.defined: list[list[int]] = [[]]
        self.loops: list[int] = []  # the depths of the open loops' bodies
        self.count = 0

    def literal(self, node: Node) -> str:
        raise NotImplementedError

    def define(self, node: Node, args: list[str], lines: list[str]) -> str:
        """Append the lines that compute a pure node, and return its name."""
        raise NotImplementedError

    def fresh(self) -> int:
        self.count += 1
        return self.count

    def lowered(self, node: Node) -> Node | None:
        """Another node to print in place of this one."""
        return None

    def name(self, root: Node) -> str:
        if root.args and root.index not in self.names:
            self.compute(needed([root], self.names, self.lowered))
        return self.used((root,))[0]

    def used(self, nodes: tuple[Node, ...]) -> list[str]:
        """Their names. One that is missing is used outside the block that defines it."""
        names = self.names
        return [self.literal(node) if node.op == "literal" else names[node.index] for node in nodes]

    def compute(self, nodes: list[Node]) -> None:
        """Define each, operands first, outside every loop that it does not depend on."""
        innermost, here = self.loops[-1] if self.loops else 0, len(self.lines) - 1
        for node in nodes:
            level = self.loops[bisect(self.loops, node.depth)] - 1 if node.depth < innermost else here
            if (other := self.lowered(node)) is None:
                self.names[node.index] = self.define(node, self.used(node.args), self.lines[level])
            else:
                self.names[node.index] = self.used((other,))[0]
            self.defined[level].append(node.index)

    def run(self, statements: list[Statement]) -> None:
        for kind, *parts in statements:
            getattr(self, "print_" + kind)(*parts)

    def nested(self, statements: list[Statement], loop: bool = False) -> list[str]:
        """The lines of an inner block. What is hoisted out of it goes to the outer blocks at once."""
        if loop:
            self.loops.append(len(self.lines))
        self.lines.append([])
        self.defined.append([])
        self.run(statements)
        for index in self.defined.pop():
            del self.names[index]
        if loop:
            self.loops.pop()
        return self.lines.pop()

    def write(self, *lines: Any) -> None:
        self.lines[-1] += lines
