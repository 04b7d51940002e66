"""Write the copies of a linked file out again as assembly text, with their exposed instructions replaced."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import replace
from itertools import groupby

from vectbin.cfg.recover import Program
from vectbin.cfg.traps import trap_handler
from vectbin.cfg.xrefs import Xrefs
from vectbin.codegen.constants import data
from vectbin.codegen.inst import Inst, old_address
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.relocate import relocated
from vectbin.codegen.tags import Tag
from vectbin.emit.copy import Copy
from vectbin.emit.link import Output
from vectbin.emit.marks import Mark
from vectbin.errors import InternalError
from vectbin.ir import clone_ids, registers
from vectbin.ir.instruction import Flow, Operation
from vectbin.options import Channels
from vectbin.postlink.allocate import Allocator, Piece
from vectbin.postlink.exposure import Exposure
from vectbin.postlink.listing import Listing, decode_range
from vectbin.postlink.replace import Replacer

_REPLACED: frozenset[Tag] = frozenset(["replaced"])
_TIDYING: frozenset[Tag] = frozenset(["tidying"])
_BIAS = 128
"""How far before a constant its address may point, to make the displacements from it shorter."""


class Transcriber:
    def __init__(
        self, program: Program, output: Output, copies: Iterable[Copy], kept: Container[int], channels: Channels
    ) -> None:
        """`program` is the linked file. Only the copies of the `kept` functions will be in the next one."""
        self.program, self.output = program, output
        self.refusals: dict[int, Refusal] = {}
        """By the address in `program`."""
        self._replacer = Replacer(program, channels, output.target, self._data)
        self._calls: dict[int, str] = {}
        self._values: dict[int, str] = {}
        labels = output.labels
        for copy in copies:
            is_kept = clone_ids.address_of(copy.function) in kept
            self._calls[labels[copy.label]] = copy.label if is_kept else old_address(copy.function)
            self._calls |= {copy.function: copy.label} if is_kept else {}
            self._values |= {labels[variable]: variable for variable in copy.variables}
        self._values |= {address: f"entry_{function:x}" for function, address in output.entries.items()}
        self._first = output.marks[0][0]
        old_pool = program.image.read(labels["pool"], labels["pool_end"] - labels["pool"])
        self._pool = data(old_pool.ljust(16, b"\0"))

    def transcribe(self, old: Copy, exposures: Mapping[int, Exposure], original: Program) -> Copy:
        """`original` is the input file."""
        labels, xrefs = self.output.labels, original.xrefs
        self._span = range(labels[old.label], labels[old.end_label])
        operations = decode_range(self.program, self._span.start, self._span.stop)
        pads = {pad: labels[label] for pad, label in old.pads.items()}
        self._traps = {operation.address for operation in operations if pads and self._may_trap(operation, xrefs)}
        function = original.function(clone_ids.address_of(old.function))
        listing = Listing.of(operations, set(pads.values()), self._traps, xrefs, function)
        self._copy = copy = replace(old, lines=[".p2align 4", f"{old.label}:"], marks=[], constants={}, callees=set())
        self._last: tuple[object, ...] = ()
        copy.pads = {pad: f"from_{at:x}" for pad, at in pads.items()}
        for block in listing.blocks:
            copy.lines.append(f"from_{block[0].address:x}:")
            self._block(listing, block, exposures)
        copy.lines.append(f"{copy.end_label}:")
        return copy

    def _may_trap(self, operation: Operation, xrefs: Xrefs) -> bool:
        mark = self._mark_at(operation.address)
        is_own = operation.flow is Flow.NEXT and (mark.role == "original" or operation.semantics.divides)
        return bool(is_own and trap_handler(xrefs.image, clone_ids.address_of(mark.origin)))

    def _block(self, listing: Listing, block: list[Operation], exposures: Mapping[int, Exposure]) -> None:
        allocator = Allocator(listing, block, self.output.target)
        for position, operation in enumerate(block):
            mark = self._mark_at(operation.address)
            if operation.flow is not Flow.NEXT:
                self._moves(mark, allocator.finish())
            exposure, remains = exposures.get(operation.address), True
            tags: frozenset[Tag] = frozenset(["pruned"] if exposure and not exposure.open else ())
            if exposure and exposure.open:
                try:
                    if operation.address in self._traps:
                        raise Refusal(Reason.HANDLER_OF_REPLACED)
                    code, remains = self._replacer.write(
                        listing, block, position, exposure, allocator.is_crowded(position)
                    )
                    parking, pieces = allocator.place(position, code)
                except Refusal as refusal:
                    self.refusals[operation.address], remains = refusal, True
                else:
                    self._moves(mark, parking)
                    self._replacement(mark, pieces)
                    tags = frozenset(["emptied"])
            if remains:
                needed = operation.access.reads | operation.access.writes
                self._moves(mark, allocator.give_back(needed if operation.flow is Flow.NEXT else registers.EVERYTHING))
                self._add(mark, relocated(operation, self._code, self._data), tags)
            allocator.passed(operation)
        if lines := allocator.finish():
            self._moves(self._mark_at(block[-1].end if block[-1].end in self._span else block[-1].address), lines)

    def _replacement(self, mark: Mark, pieces: list[Piece]) -> None:
        tags = _REPLACED | frozenset[Tag](["replacement start"])
        self._last = ()
        for piece in pieces:
            for blinds, lines in groupby(piece.lines, key=lambda line: line.blinding):
                blinding = frozenset[Tag](["blinding"] if blinds else ())
                self._add(mark, list(lines), tags | blinding, piece.lowered)
                tags = _REPLACED

    def _moves(self, mark: Mark, lines: list[Inst]) -> None:
        if lines:
            self._add(replace(mark, role="added", tags=frozenset()), list(lines), _TIDYING)

    def _add(self, mark: Mark, lines: list[Inst], tags: frozenset[Tag], lowered: int = 0) -> None:
        copy = self._copy
        if self._last != (mark, tags, lowered):
            self._last = (mark, tags, lowered)
            label = f"at_{copy.function:x}_{len(copy.marks)}"
            copy.marks.append(replace(mark, label=label, tags=mark.tags | tags, lowered=mark.lowered + lowered))
            copy.lines.append(f"{label}:")
        copy.write(lines)

    def _mark_at(self, address: int) -> Mark:
        found = self.output.mark_at(address)
        assert found is not None
        return found[1]

    def _code(self, address: int) -> str:
        """The target of a jump or call."""
        if address in self._span:
            return f"from_{address:x}"
        return self._calls.get(address) or old_address(address)

    def _data(self, address: int) -> str:
        if address in self._values:
            return self._values[address]
        if address < self._first:
            return old_address(address)
        offset = address - self.output.labels["pool"]
        if offset < -_BIAS:
            raise InternalError(f"added code takes the address {address:#x} of other added code")
        self._copy.constants[self._pool.symbol] = self._pool.constant
        return f"{self._pool.symbol.removeprefix('rip+')}{offset:+}"
