"""What the printers share: walking a program, and placing each pure node where it is first needed."""

from collections.abc import Callable
from typing import Any

from .graph import Node
from .program import Program, Statement


class Printer:
    """Subclasses give `literal`, `define`, and a `print_<name>` method for each kind of statement."""

    expansions: dict[str, Callable[..., Node]]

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

    def name(self, root: Node) -> str:
        names, stack = self.names, [root]
        while stack:
            node = stack[-1]
            if node.index in names:
                stack.pop()
            elif not node.args:
                assert node.op == "literal", "a value is used outside the block that defines it"
                names[node.index] = self.literal(node)
            else:
                needs = (self.expansions[node.op](*node.args),) if node.op in self.expansions else node.args
                missing = [arg for arg in needs if arg.index not in names]
                if missing:
                    stack += reversed(missing)
                    continue
                # Hoist it out of every loop that it does not depend on.
                level = next((depth - 1 for depth in self.loops if depth > node.depth), len(self.lines) - 1)
                args = [names[arg.index] for arg in needs]
                names[node.index] = (
                    args[0] if node.op in self.expansions else self.define(node, args, self.lines[level])
                )
                self.defined[level].append(node.index)
        return names[root.index]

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
