"""The copy of one function as assembly text, with a mark for each stretch."""

from dataclasses import dataclass, field

from vectbin.codegen.regalloc import Piece
from vectbin.elf.bindings import Binding
from vectbin.emit.marks import Mark, Role
from vectbin.ir.instruction import Flow, Operation


@dataclass
class Copy:
    function: int
    lines: list[str] = field(default_factory=list)
    marks: list[Mark] = field(default_factory=list)
    pads: dict[int, str] = field(default_factory=dict)
    """The labels of the landing pads."""
    variables: list[str] = field(default_factory=list)
    """The labels of the zeroed, writable qwords that it needs."""
    bindings: dict[str, Binding] = field(default_factory=dict)
    """Those among them that the loader fills, each as it does one of the file's slots."""
    needs_target: bool = False
    """Whether it needs the start-up check, whatever its added code uses."""

    @property
    def label(self) -> str:
        return entry_label(self.function)

    @property
    def end_label(self) -> str:
        return f"end_{self.function:x}"

    def block_label(self, block: int) -> str:
        return f"block_{self.function:x}_{block:x}"

    def mark(self, origin: Operation, role: Role, piece: Piece, has_run: bool = False) -> None:
        label = f"at_{self.function:x}_{len(self.marks)}"
        unwinds_as = origin.end if has_run and origin.flow is Flow.NEXT else origin.address
        self.marks.append(Mark(label, origin.address, role, unwinds_as, piece.lowered, piece.tags))
        self.lines += [f"{label}:", *piece.lines]


def entry_label(function: int) -> str:
    return f"copy_{function:x}"
