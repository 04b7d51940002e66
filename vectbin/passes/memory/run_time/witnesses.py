"""Note in the outer frame which bytes the witnesses of an array have covered."""

from collections.abc import Sequence

from vectbin.analysis.bounds.run_time.coverage import GAP, filled_length
from vectbin.analysis.bounds.run_time.forms import Moment
from vectbin.analysis.bounds.run_time.witnesses import Witness
from vectbin.analysis.models.imports import ALLOCATED_SIZES
from vectbin.codegen import operands
from vectbin.codegen.builder import Builder
from vectbin.codegen.decode import address_of
from vectbin.codegen.inst import RAX, RDI, RSP, Operand, general
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.ir.registers import ARGUMENTS
from vectbin.passes.memory.flags import keeping_flags
from vectbin.passes.memory.run_time.outer_frame import FrameUser


class Covered:
    """Two qwords: the first address, and the one past the last. Both are zero until a witness has run."""

    def __init__(self, frame: FrameUser, site: Moment, witnesses: Sequence[Witness]) -> None:
        """Nothing is changed yet. Raises Refusal."""
        self._frame, self._site, self._witnesses = frame, site, witnesses
        for witness in (witness for witness in witnesses if not witness.array):
            is_plain = witness.kind not in ("store", "load") or operands.has_plain_address(witness.moment.operation)
            for moment in filter(None, (witness.moment, witness.result)):
                if not is_plain or moment.block in frame.rewritten.predicated or not frame.takes_stubs(moment.block):
                    raise Refusal(Reason.LENGTH_LOST)
                frame.at(moment.operation)
        frame.at(site.operation)
        frame.check()

    def install(self) -> Operand:
        """Their address at the site."""
        frame, key = self._frame.claim(), tuple(x.array or x.moment.operation.address for x in self._witnesses)
        is_new = (key, 0) not in frame.slots
        offset = frame.zeroed_slots(key, 2)
        for witness in self._witnesses if is_new else ():
            if array := witness.array:
                count = None if array.count is None else ARGUMENTS[array.count]
                frame.arrays[offset] = ARGUMENTS[array.index], count, array.element
            elif witness.result and witness.kind == "alloca":
                self._note_stack(witness.moment, offset + 8)
                self._note_stack(witness.result, offset)
            elif witness.result:
                self._allocated(witness.moment, witness.result, offset)
            else:
                self._accessed(witness, offset)
        return self._frame.at(self._site.operation) + offset

    def _note_stack(self, moment: Moment, offset: int) -> None:
        code = Builder()
        code.put("lea", code.general("stack"), RSP + 0)
        code.put("mov", self._frame.at(moment.operation) + offset, code.general("stack"))
        self._frame.put_before(moment.operation, code)

    def _allocated(self, call: Moment, result: Moment, offset: int) -> None:
        callee = self._frame.rewritten.function.blocks[call.block].callee
        first, *others = map(general, ALLOCATED_SIZES[callee.name if callee and callee.name else ""])
        code, ends = Builder(), self._frame.at(call.operation) + offset
        code.put("mov", code.general("length"), first)
        for factor in others:
            code.put("imul", code.general("length"), factor)
        code.put("mov", ends + 8, code.general("length"))
        self._frame.put_before(call.operation, code)

        code, ends = Builder(), self._frame.at(result.operation) + offset
        stop = code.general("stop")
        code.put("mov", stop, ends + 8)
        code.put("add", stop, RAX)
        code.put("test", RAX, RAX)
        code.put("cmovz", stop, RAX)
        code.put("mov", ends, RAX)
        code.put("mov", ends + 8, stop)
        self._frame.put_before(result.operation, code)

    def _accessed(self, witness: Witness, offset: int) -> None:
        """Bytes that are not near those covered so far take their place."""
        operation, code = witness.moment.operation, Builder()
        start, stop, near = map(code.general, ("start", "stop", "near"))
        ends, apart, done = self._frame.at(operation) + offset, code.label(), code.label()
        length = filled_length(operation)
        code.put("lea", start, RDI + 0 if length else address_of(operation.instruction))
        code.put("lea", stop, start + (general(length[0]) * length[1] if length else operation.access.memory[0].size))
        with keeping_flags(code, self._frame.rewritten.live[operation.address]):
            code.put("cmp", stop, start)
            code.put("jbe", done)
            for own, other, by, beyond in ((start, ends + 8, -GAP, "ja"), (stop, ends, GAP, "jb")):
                code.put("lea", near, own + by)
                code.put("cmp", near, other)
                code.put(beyond, apart)
            for own, other, inner in ((start, ends, "cmova"), (stop, ends + 8, "cmovb")):
                code.put("cmp", own, other)
                code.put(inner, own, other)
            code.place(apart)
            code.put("mov", ends, start)
            code.put("mov", ends + 8, stop)
            code.place(done)
        self._frame.put_before(operation, code)
