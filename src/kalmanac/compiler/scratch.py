"""A program's working memory, which a call takes from the heap and gives back."""

from itertools import accumulate

from .addresses import Needs
from .program import Program

MOST_LASTING = 1 << 23  # numbers that a kernel holds between calls


class Scratch:
    """Each piece begins a cache line, at one of the `places`. Those that may last follow the `cleared` ones.

    If there are any, the memory of a call that finishes waits for the next.
    """

    def __init__(self, program: Program) -> None:
        pieces = sorted(program.scratches, key=lambda memory: memory.may_last)
        starts = list(accumulate((-(-int(memory.shape[0]) // 8) * 8 for memory in pieces), initial=0))
        self.places, self.size = dict(zip(pieces, starts, strict=False)), starts[-1]
        self.cleared = starts[sum(not memory.may_last for memory in pieces)]
        self.lasts = self.cleared < self.size <= MOST_LASTING

    def _exchange(self, name: str, memory: str) -> str:
        return f"{name} = atomicrmw xchg ptr %waiting, ptr {memory} acq_rel"

    def take(self, needs: Needs) -> list[str]:
        """The IR that defines `%heap`, with a cache line to spare, or null."""
        allocation = f"call ptr @PyMem_RawCalloc(i64 {self.size + 8}, i64 8)"
        if not self.lasts:
            return [f"%heap = {allocation}"]
        return [
            f"%waiting = {needs.address('memory')}",
            self._exchange("%spare", "null"),
            "%lacking = icmp eq ptr %spare, null",
            "br i1 %lacking, label %allocate, label %clear",
            *["allocate:", f"%fresh = {allocation}", "br label %taken"],
            "clear:",
            f"call void @llvm.memset.p0.i64(ptr %spare, i8 0, i64 {8 * (self.cleared + 8)}, i1 false)",
            "br label %taken",
            *["taken:", "%heap = phi ptr [%fresh, %allocate], [%spare, %clear]"],
        ]

    def give_back(self) -> list[str]:
        """After a call that has not `%finished`, it may hold NaN where zeros belong."""
        if not self.lasts:
            return ["call void @PyMem_RawFree(ptr %heap)"] * bool(self.places)
        return [
            "%sound = select i1 %finished, ptr %heap, ptr null",
            "%spoilt = select i1 %finished, ptr null, ptr %heap",
            self._exchange("%displaced", "%sound"),
            "call void @PyMem_RawFree(ptr %displaced)",
            "call void @PyMem_RawFree(ptr %spoilt)",
        ]
