"""The direct calls between functions, and an order in which callees come first."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Set

from vectbin.cfg.recover import Program
from vectbin.ir.function import Ending

Edge = tuple[int, int]
"""A caller and a callee."""


class CallGraph:
    def __init__(self, program: Program, skipped: Set[int] = frozenset()) -> None:
        """Calls of the `skipped` functions are left out."""
        self.program, self._skipped = program, skipped
        self._callees: dict[int, list[int]] = {}
        self._sizes: dict[int, int] = {}
        self._surveyed: dict[int | None, set[int]] = defaultdict(set)
        for target, sources in (*program.xrefs.calls.items(), *program.xrefs.jumps.items()):
            for source in sources:
                self._surveyed[program.xrefs.start_before(source)].add(target)

    def size(self, address: int) -> int:
        """In instructions, as first recovered."""
        if address not in self._sizes:
            blocks = self.program.function(address).blocks.values()
            self._sizes[address] = sum(len(block.operations) for block in blocks)
        return self._sizes[address]

    def callees(self, address: int) -> list[int]:
        if address not in self._callees:
            program, blocks = self.program, self.program.function(address).blocks.values()
            callees = {block.callee for block in blocks if block.callee}
            if any(block.ending is Ending.INDIRECT_JUMP for block in blocks):
                # The arms of a jump table are not in the function until the analysis has proven them.
                targets = filter(program.xrefs.is_code, self._surveyed[address])
                callees |= {program.callee_at(target) for target in targets if program.is_function_start(target)}
            if self.calls_through_pointer(address):
                callees.update(filter(None, map(program.fixed_callee, program.function(address).operations())))
            found = {callee.address for callee in callees if callee.address is not None}
            self._callees[address] = sorted(found - self._skipped)
        return self._callees[address]

    def calls_through_pointer(self, address: int) -> bool:
        blocks = self.program.function(address).blocks.values()
        return any(block.ending in (Ending.CALL, Ending.INDIRECT_JUMP) and not block.callee for block in blocks)


def levels(
    roots: Iterable[int], callees: Callable[[int], Iterable[int]], lowest: Callable[[int], int]
) -> tuple[list[list[int]], set[Edge]]:
    """All that `roots` reach, in levels that call only earlier ones; and the edges that close a cycle, which don't."""
    level: dict[int, int] = {}
    closing: set[Edge] = set()
    for root in roots:
        path = {} if root in level else {root: iter(callees(root))}
        while path:
            caller = next(reversed(path))
            callee = next(path[caller], None)
            if callee is None:
                del path[caller]
                below = (level[other] + 1 for other in callees(caller) if (caller, other) not in closing)
                level[caller] = max([lowest(caller), *below])
            elif callee in path:
                closing.add((caller, callee))
            elif callee not in level:
                path[callee] = iter(callees(callee))
    found: dict[int, list[int]] = defaultdict(list)
    for address in sorted(level):
        found[level[address]].append(address)
    return [found[number] for number in sorted(found)], closing
