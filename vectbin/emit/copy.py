"""The copy of one function as assembly text, with a mark for each stretch."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from vectbin.codegen.inst import Inst, old_address
from vectbin.codegen.regalloc import Piece
from vectbin.codegen.tags import Role
from vectbin.elf.bindings import Binding
from vectbin.elf.unwind.row import UnwindState
from vectbin.emit.marks import Mark
from vectbin.ir.instruction import Flow, Operation


@dataclass
class Copy:
    function: int
    """Its old address, with a clone's number if the function has several copies."""
    lines: list[str] = field(default_factory=list)
    marks: list[Mark] = field(default_factory=list)
    pads: dict[int, str] = field(default_factory=dict)
    """The labels of the landing pads."""
    callees: set[int] = field(default_factory=set)
    """Linking leads the calls of each to its copy if it has one, and else to its old address."""
    constants: dict[str, bytes] = field(default_factory=dict)
    variables: list[str] = field(default_factory=list)
    """The labels of the zeroed, writable qwords that it needs."""
    bindings: dict[str, Binding] = field(default_factory=dict)
    """Those among them that the loader fills, each as it does one of the file's slots."""
    batched: list[int] = field(default_factory=list)
    """The heads of the loops whose iterations it batches."""
    schedule: int = 0
    """The zeroed bytes that it needs at the label `schedule`. They take no room in the file."""
    needs_target: bool = False
    """Whether it needs the start-up check, whatever its added code uses."""

    @classmethod
    def start(cls, function: int) -> "Copy":
        return cls(function, [".p2align 4", f"{entry_label(function)}:"])

    @property
    def label(self) -> str:
        return entry_label(self.function)

    @property
    def end_label(self) -> str:
        return f"end_{self.function:x}"

    def block_label(self, block: int) -> str:
        return f"block_{self.function:x}_{block:x}"

    def callee_label(self, function: int) -> str:
        self.callees.add(function)
        return callee_label(function)

    def data_label(self, origin: Operation, address: int) -> str:
        """For an address that one of the function's instructions gives relative to itself."""
        return old_address(address)

    def write(self, insts: Iterable[Inst]) -> None:
        for inst in insts:
            self.lines.append(inst.text())
            self.constants.update((operand.symbol, operand.constant) for operand in inst.operands if operand.constant)

    def place_mark(self) -> str:
        """Put the label of the next mark here."""
        label = f"at_{self.function:x}_{len(self.marks)}"
        self.lines.append(f"{label}:")
        return label

    def add(
        self, origin: int, role: Role, piece: Piece, unwinds_as: int | None = None, state: UnwindState | None = None
    ) -> None:
        """A stretch that stands for the instruction at `origin`."""
        self.marks.append(Mark(self.place_mark(), origin, role, unwinds_as or origin, piece.lowered, piece.tags, state))
        self.write(piece.insts)

    def mark(self, origin: Operation, role: Role, piece: Piece, has_run: bool = False) -> None:
        self.add(origin.address, role, piece, origin.end if has_run and origin.flow is Flow.NEXT else origin.address)


def entry_label(function: int) -> str:
    return f"copy_{function:x}"


def callee_label(function: int) -> str:
    return f".Lcall_{function:x}"
