"""The instructions that compute what a site uses."""

from collections import deque
from collections.abc import Iterator
from itertools import islice

from iced_x86 import Mnemonic, Register

from vectbin.ir import registers
from vectbin.ir.function import Function
from vectbin.ir.instruction import Flow, Operation
from vectbin.ir.semantics import leaves
from vectbin.match import features

_DEPTH = 4
"""In instructions that compute. Moves and spills are free, since compilers differ most in those."""
_MOST = 32
_SEARCH = 600

_Place = int | tuple[int, int]
"""A register or a stack slot."""


class Slicer:
    def __init__(self, function: Function) -> None:
        self._function = function
        first = (operation.instruction for operation in islice(function.operations(), 4))
        self.framed = any((i.op0_register, i.op1_register) == (Register.RBP, Register.RSP) for i in first)
        self._writes: dict[tuple[int, _Place], list[Operation | None]] = {}

    def slice(self, site: Operation) -> tuple[list[Operation], set[int]]:
        """The nearest instructions behind the site's address or condition, and the arguments that they start from."""
        addressing = [leaf.value for leaf in leaves(*(use.address for use in site.access.memory))]
        indexed = addressing and site.flow is Flow.NEXT and features.action(site) != "quotient"
        wanted = registers.ARGUMENTS[:3] if site.flow is Flow.CALL else addressing if indexed else self._reads(site)
        pending = deque((site, place, 0) for place in wanted)
        found: dict[Operation, None] = {}
        arguments: set[int] = set()
        while pending and len(found) < _MOST:
            user, place, depth = pending.popleft()
            for writer in self._writers(user, place):
                if writer is None:
                    arguments |= {n for n, location in enumerate(registers.ARGUMENTS) if location == place}
                elif writer not in found:
                    found[writer] = None
                    deeper = depth + (features.action(writer) is not None)
                    if deeper < _DEPTH and writer.flow is Flow.NEXT:
                        pending += ((writer, read, deeper) for read in self._reads(writer))
        return list(found), arguments

    def _reads(self, operation: Operation) -> list[_Place]:
        slot = features.stack_slot(operation, self.framed)
        frame = (registers.RSP, registers.RBP)[: 1 + self.framed]
        places: list[_Place] = [at for at in registers.members(operation.access.reads) if at not in frame]
        return [*places, slot] if slot and any(use.reads for use in operation.access.memory) else places

    def _sets(self, operation: Operation, place: _Place) -> bool:
        if isinstance(place, tuple):
            stores = any(use.writes for use in operation.access.memory)
            return stores and features.stack_slot(operation, self.framed) == place
        if operation.flow is Flow.CALL:
            return place == registers.RAX
        return bool(operation.access.writes >> place & 1) and operation.instruction.mnemonic != Mnemonic.POP

    def _writers(self, user: Operation, place: _Place) -> list[Operation | None]:
        """None stands for the function's entry."""
        if (user.address, place) not in self._writes:
            self._writes[user.address, place] = list(self._search(user, place))
        return self._writes[user.address, place]

    def _search(self, user: Operation, place: _Place) -> Iterator[Operation | None]:
        function, block = self._function, self._function.block_of[user.address]
        pending = deque([(block.address, block.operations[: block.operations.index(user)])])
        seen: set[int] = set()
        budget = _SEARCH
        while pending and budget > 0:
            address, operations = pending.popleft()
            budget -= len(operations)
            writer = next((operation for operation in reversed(operations) if self._sets(operation, place)), None)
            if writer or address == function.address:
                yield writer
            for earlier in () if writer else function.structure.predecessors[address]:
                if earlier not in seen:
                    seen.add(earlier)
                    pending.append((earlier, function.blocks[earlier].operations))
