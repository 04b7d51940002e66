"""Lay the copies of a linked file out again, with their exposed instructions replaced.

The emitter sees each as a function at the linked file's addresses. Here those are turned back into the labels and the
marks of the input file, so that the new copy can stand in the old one's place.
"""

from collections.abc import Container, Iterable, Mapping
from dataclasses import replace
from functools import partial
from itertools import groupby

from vectbin.cfg.recover import Program
from vectbin.cfg.traps import trap_handler
from vectbin.codegen.constants import data
from vectbin.codegen.inst import Inst, old_address
from vectbin.codegen.reasons import Refusal
from vectbin.codegen.regalloc import Piece
from vectbin.codegen.tags import Role, Tag
from vectbin.elf.image import Image
from vectbin.elf.unwind.row import UnwindState
from vectbin.emit.copy import Copy
from vectbin.emit.link import Output
from vectbin.emit.marks import Mark
from vectbin.emit.writer import write_body
from vectbin.errors import InternalError
from vectbin.ir import clone_ids
from vectbin.ir.instruction import Flow, Operation
from vectbin.ir.semantics import signed
from vectbin.options import Channels
from vectbin.passes.targets import TARGETS
from vectbin.postlink.exposure import Exposure
from vectbin.postlink.linked import LinkedFunction, recover_copy
from vectbin.postlink.replace import Replacer

_BIAS = 128
"""How far before a constant its address may point, to make the displacements from it shorter."""


class LinkedFile:
    """Its code, and what its addresses stand for."""

    def __init__(self, program: Program, output: Output, copies: Iterable[Copy], kept: Container[int]) -> None:
        """Only the copies of the `kept` functions will be in the next file."""
        self.program, self.output, labels = program, output, output.labels
        self.functions: dict[int, str] = {}
        self.values: dict[int, str] = {}
        for copy in copies:
            is_kept = clone_ids.address_of(copy.function) in kept
            self.functions[labels[copy.label]] = copy.label if is_kept else old_address(copy.function)
            self.functions |= {copy.function: copy.label} if is_kept else {}
            self.values |= {labels[variable]: variable for variable in copy.variables}
        self.values |= {address: f"entry_{function:x}" for function, address in output.entries.items()}
        self.pool = data(program.image.read(labels["pool"], labels["pool_end"] - labels["pool"]).ljust(16, b"\0"))

    def mark_at(self, address: int) -> Mark:
        found = self.output.mark_at(address)
        assert found is not None
        return found[1]


def transcribe(
    file: LinkedFile, old: Copy, exposures: Mapping[int, Exposure], original: Program, channels: Channels
) -> tuple[Copy, dict[int, Refusal]]:
    """With the instructions that stay, by their addresses in the `file`. `original` is the input file."""
    labels = file.output.labels
    span = range(labels[old.label], labels[old.end_label])
    pads = {pad: labels[label] for pad, label in old.pads.items()}
    function = recover_copy(file.program, span, pads.values(), partial(_handler, file, original.image, pads))
    linked = LinkedFunction.copied_from(original.function(clone_ids.address_of(old.function)), original.xrefs, function)
    new = _Transcript(old.function, file, span)
    refusals = Replacer(file.program, linked, channels, TARGETS[file.output.target], new.data_label).run(exposures)
    new.tags = {at: "pruned" for at in function.block_of if at in exposures and not exposures[at].open}
    new.tags |= dict.fromkeys(linked.before, "emptied")
    write_body(new, linked, file.program.image.frames)
    landings = {pad: new.block_label(at) for pad, at in pads.items()}
    return replace(
        old, lines=new.lines, marks=new.marks, pads=landings, constants=new.constants, callees=set()
    ), refusals


def _handler(file: LinkedFile, original: Image, pads: Mapping[int, int], operation: Operation) -> int | None:
    """Where the copy resumes if the instruction traps."""
    if not pads or operation.flow is not Flow.NEXT:
        return None
    mark = file.mark_at(operation.address)
    is_own = mark.role == "original" or operation.semantics.divides
    return pads.get(trap_handler(original, clone_ids.address_of(mark.origin)) or 0) if is_own else None


class _Transcript(Copy):
    def __init__(self, function: int, file: LinkedFile, span: range) -> None:
        super().__init__(function, Copy.start(function).lines)
        self.tags: dict[int, Tag] = {}
        """For the instructions that stay."""
        self._file, self._span = file, span
        self._replacing: int | None = None
        self._last: Mark | None = None

    def block_label(self, block: int) -> str:
        if block in self._span:
            return super().block_label(block)
        return self._file.functions.get(block) or old_address(block)

    def callee_label(self, function: int) -> str:
        return self.block_label(function)

    def data_label(self, origin: Operation, address: int) -> str:
        """An address with a bias may lie anywhere, even in the added code. The program's own never means that."""
        output, pool = self._file.output, self._file.pool
        if self._file.mark_at(origin.address).role != "added":
            return old_address(address)
        if address in self._file.values:
            return self._file.values[address]
        if signed(address, 64) < output.marks[0][0]:
            return old_address(address)
        offset = address - output.labels["pool"]
        if offset < -_BIAS:
            raise InternalError(f"added code takes the address {address:#x} of other added code")
        self.constants[pool.symbol] = pool.constant
        return f"{pool.symbol.removeprefix('rip+')}{offset:+}"

    def add(
        self, origin: int, role: Role, piece: Piece, unwinds_as: int | None = None, state: UnwindState | None = None
    ) -> None:
        """A replacement has the role of its instruction."""
        old = self._file.mark_at(origin)
        if "tidying" in piece.tags:
            self._stretch(replace(self._file.mark_at(unwinds_as or origin), role="added", tags=piece.tags), piece.insts)
        elif role == "added":
            for blinds, insts in groupby(piece.insts, key=lambda inst: inst.blinding):
                tags: set[Tag] = {"replaced", "blinding"} if blinds else {"replaced"}
                if origin != self._replacing:
                    tags.add("replacement start")
                    self._replacing, self._last = origin, None
                self._stretch(replace(old, tags=old.tags | tags, lowered=old.lowered + piece.lowered), insts)
        else:
            self._stretch(
                replace(old, tags=old.tags | {self.tags[origin]}) if origin in self.tags else old, piece.insts
            )

    def _stretch(self, mark: Mark, insts: Iterable[Inst]) -> None:
        if mark != self._last:
            self._last = mark
            self.marks.append(replace(mark, label=self.place_mark()))
        self.write(insts)
