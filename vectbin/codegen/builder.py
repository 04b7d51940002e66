"""Write machine instructions, with scratch registers that are named by their roles."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from operator import or_

from vectbin.codegen import operands
from vectbin.codegen.inst import RCX, Inst, Operand, RegisterKind, as_operands, local_label, own, virtual
from vectbin.codegen.stub import Stub
from vectbin.codegen.tags import Tag
from vectbin.ir.instruction import Operation


class Builder:
    def __init__(self) -> None:
        self.insts: list[Inst] = []
        self.tags: set[Tag] = set()
        """What the second scan is to let through in this code."""
        self.stack = 0
        self._roles: dict[tuple[RegisterKind, str], Operand] = {}
        self._clobbers = self._own_reads = self._own_writes = 0
        self._predicated: bool | None = None

    def add(self, *insts: Inst) -> None:
        self.insts += insts if self._predicated is None else (x._replace(predicated=self._predicated) for x in insts)

    def put(self, name: str, *operands: Operand | int, mask: Operand | None = None, zeroing: bool = False) -> None:
        self.add(Inst(name, as_operands(operands), mask, zeroing))

    def macro(self, name: str, *arguments: Operand | int | str) -> None:
        """One of `stubs/`. It takes 0 for a vector or mask register that it does not need."""
        self.add(Inst(name, as_operands(arguments), is_macro=True))

    def own(self, operation: Operation, operand: Operand) -> None:
        self._own_reads |= operands.data_registers(operation)
        self._own_writes |= operation.access.writes
        self.add(own(operation, operand))

    def fetch(self, into: Operand, source: Operand, signed: bool = False) -> None:
        """Extend the source to the whole of a general register."""
        if source.width == 64:
            self.put("mov", into.at(64), source)
        elif signed:
            self.put("movsxd" if source.width == 32 else "movsx", into.at(64), source)
        else:
            self.put("mov" if source.width == 32 else "movzx", into.at(32), source)

    def label(self) -> Operand:
        return local_label()

    def place(self, label: Operand | None = None) -> Operand:
        """Put a label here: a new one, unless it is given."""
        label = label or self.label()
        self.put(":", label)
        return label

    def general(self, role: str, allowed: int = 0) -> Operand:
        return self._scratch("general", role, allowed)

    def vector(self, role: str) -> Operand:
        return self._scratch("vector", role)

    def vectors(self, *roles: str) -> tuple[Operand, ...]:
        return tuple(map(self.vector, roles))

    def mask(self, role: str) -> Operand:
        return self._scratch("mask", role)

    def claim(self, register: Operand) -> Operand:
        """A real general register as scratch. The program's value must have been read by the time it is changed."""
        self._clobbers |= register.locations
        return register

    @contextmanager
    def when(self, *, predicated: bool) -> Iterator[None]:
        """What is added meanwhile is there only where the stub has a predicate, or only where it has none."""
        self._predicated = predicated
        yield
        self._predicated = None

    def repeat(self, count: int, unrolled: int, body: Callable[[int], None], steps: Mapping[Operand, int]) -> None:
        """`body` for each of `count` items. If they are many, it loops over `unrolled` of them at a time.

        `steps` has the registers that point to the items, with the size of one. `body` gets an item's distance from
        them, in items. What follows the last item is then at `left_over(count, unrolled)`.
        """
        left = left_over(count, unrolled)
        if left < count:
            self.put("mov", self.claim(RCX).at(32), count // unrolled)
            top = self.place()
            for number in range(unrolled):
                body(number)
            for pointer, step in steps.items():
                self.put("lea", pointer, pointer + step * unrolled)
            self.macro("count_down", top)
        for number in range(left):
            body(number)

    @property
    def named(self) -> int:
        """The program's registers that the code so far names."""
        return (self._own_reads | named_registers(self.insts)) & ~self._clobbers

    def stub(self, live: int, writes: int = 0) -> Stub:
        """It keeps what is `live`, and the registers that it names. Those that it only `writes` may be scratch too."""
        named = self.named
        dead, reserved = ~live & ~(named & ~writes), named | writes | self._own_writes
        return Stub(tuple(self.insts), dead, reserved, self._clobbers, self.stack, frozenset(self.tags))

    def _scratch(self, kind: RegisterKind, role: str, allowed: int = 0) -> Operand:
        if (kind, role) not in self._roles:
            self._roles[kind, role] = virtual(kind, allowed)
        return self._roles[kind, role]


def named_registers(insts: Iterable[Inst]) -> int:
    """The locations of the real ones."""
    named = {register for inst in insts for register in inst.registers() if not register.is_virtual}
    return reduce(or_, (register.locations for register in named), 0)


def left_over(count: int, unrolled: int) -> int:
    """The items that `Builder.repeat` does outside its loop."""
    return count % unrolled if count > 2 * unrolled else count
