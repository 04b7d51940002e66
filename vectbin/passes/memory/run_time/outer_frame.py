"""Give a function a frame of ours between it and its caller, if it still works when it is called through that."""

from functools import lru_cache

from vectbin.analysis.bounds.extents import Extents
from vectbin.analysis.bounds.run_time.forms import Moment
from vectbin.analysis.domain.intervals import Range
from vectbin.analysis.domain.roots import FRAME
from vectbin.analysis.domain.values import Value
from vectbin.analysis.interp.fixpoint import Interpreter
from vectbin.analysis.models.imports import ALLOCATED_SIZES, MODELS, STAND_INS
from vectbin.analysis.models.libc import ByValue, KnownArity, Signature
from vectbin.codegen import operands
from vectbin.codegen.builder import Builder
from vectbin.codegen.inst import Operand, general
from vectbin.codegen.outer_frame import OuterFrame
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.rewritten import Rewritten
from vectbin.elf.image import Image
from vectbin.ir import clone_ids, registers
from vectbin.ir.function import Block, Ending
from vectbin.ir.instruction import Flow, Operation

_MAX_ARGUMENT_BYTES = 128
_ALIGNMENT = 16
"""What such a frame keeps of the stack's."""


class FrameUser:
    def __init__(self, rewritten: Rewritten, extents: Extents) -> None:
        self.rewritten, self.extents, self._frame = rewritten, extents, rewritten.outer_frame

    def check(self) -> OuterFrame:
        """Nothing is changed yet. Raises Refusal."""
        if self._frame is None:
            if isinstance(arguments := _arguments_or_refusal(self.extents.views.strict, self.extents.image), Refusal):
                raise arguments
            self._frame = OuterFrame(arguments)
        return self._frame

    def claim(self) -> OuterFrame:
        self.rewritten.outer_frame = self.rewritten.outer_frame or self.check()
        return self.rewritten.outer_frame

    def find(self, operation: Operation) -> Operand | None:
        """The address from which its offsets count, before an instruction."""
        block = self.rewritten.function.block_of[operation.address]
        if block.address not in self.extents.views.strict.entering:
            return None
        position, live = block.operations.index(operation), self.rewritten.live[operation.address]
        near = self.extents.terms(block).register_near(FRAME, position, live)
        return near and general(near[0]) + -near[1]

    def at(self, operation: Operation) -> Operand:
        """The same. Raises Refusal."""
        if (found := self.find(operation)) is None:
            raise Refusal(Reason.LENGTH_LOST)
        return found

    def takes_stubs(self, block: int) -> bool:
        """The start of a region and its landing do not, since the region takes their place."""
        is_end = block in self.rewritten.regions or clone_ids.instance_of(block) != 0
        is_replaced = is_end and block not in self.extents.ownership.decoys
        return not is_replaced and not self.rewritten.function.blocks[block].may_trap

    def takes_stub(self, moment: Moment) -> bool:
        """In such a block, all instructions do but those that a decoy may have to replace."""
        operation = moment.operation
        slots = (self.extents.run_time.forms.read(moment, use.address).value.slot for use in operation.access.memory)
        may_be_replaced = not (all(slots) or self.extents.reads_declared(operation))
        may_be_replaced |= operands.uses_stack_pointer(operation)
        return not (moment.block in self.rewritten.predicated and may_be_replaced)

    def put_before(self, operation: Operation, code: Builder) -> None:
        stub = code.stub(self.rewritten.live[operation.address])
        self.rewritten.before.setdefault(operation.address, []).insert(0, stub)


@lru_cache(maxsize=1)
def _arguments_or_refusal(run: Interpreter, image: Image) -> int | Refusal:
    """Each site of a function asks, for each target."""
    try:
        return _stack_arguments(run, image)
    except Refusal as refusal:
        return refusal


def _stack_arguments(run: Interpreter, image: Image) -> int:
    """The bytes of arguments that such a frame must copy. `run` is a strict one. Raises Refusal."""
    entry = clone_ids.address_of(run.function.address)
    frame = image.frames.at(entry)
    if frame and (frame.lsda_address or not frame.state_at(entry).is_entry):
        raise Refusal(Reason.NO_OUTER_FRAME, why="has exception handlers, or is part of another")
    top = 8
    for block in (run.function.blocks[at] for at in run.entering):
        if not _leaves_plainly(block):
            raise Refusal(Reason.NO_OUTER_FRAME, why="ends in a jump to code that may take arguments on the stack")
        for operation, state in run.replay(block):
            held = (run.machine.get(state, location) for location in registers.GENERAL)
            is_plain = all(offsets.high <= 0 for value in held for offsets in _above_locals(value))
            if operation.flow is Flow.RETURN:
                is_plain &= run.machine.get(state, registers.RSP).place == (FRAME, 0)
            for use in operation.access.memory if operation.flow is not Flow.RETURN else ():
                address = run.executor.evaluate(use.address, state)
                for offsets in _above_locals(address):
                    if use.size > _ALIGNMENT:
                        raise Refusal(Reason.NO_OUTER_FRAME, why="has a stack argument that may need its alignment")
                    is_plain &= address.place is not None and 8 <= offsets.low <= _MAX_ARGUMENT_BYTES
                    top = max(top, offsets.low + use.size)
            if not is_plain:
                raise Refusal(Reason.NO_OUTER_FRAME, why="reads its return address, or takes that of a stack argument")
    return top - 8 + -top % 8


def _above_locals(address: Value) -> list[Range]:
    """Raises Refusal if it may also be among them, as the bias of an index can make an argument seem to be."""
    found = [offsets for root, offsets in address.parts if root == FRAME and offsets.high >= 0]
    if any(offsets.low < 0 < offsets.high for offsets in found):
        raise Refusal(Reason.NO_OUTER_FRAME, why="has an index into the stack with no known bound")
    return found


def _leaves_plainly(block: Block) -> bool:
    if block.ending is Ending.TAIL_CALL:
        name = block.callee.name if block.callee and block.callee.address is None else None
        model = MODELS.get(name or "")
        if isinstance(model, ByValue | KnownArity | Signature):
            return (len(model.letters) if isinstance(model, Signature) else model.arity) <= len(registers.ARGUMENTS)
        return name in STAND_INS or name in ALLOCATED_SIZES
    if block.ending is Ending.RETURN:
        return not block.operations[-1].instruction.op_count
    return block.ending is not Ending.INDIRECT_JUMP or bool(block.successors)
