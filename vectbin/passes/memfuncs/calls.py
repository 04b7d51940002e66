"""The pass that replaces calls of `memcpy`, `memmove`, `memset` and `memcmp` with constant-time code in line.

`memcpy` may overlap too: its version from before glibc 2.14 is `memmove`, and on x86-64 the later one acts so.
"""

from dataclasses import dataclass
from functools import partial

from vectbin.analysis.bounds.extents import Extents
from vectbin.analysis.domain.roots import Kind
from vectbin.analysis.models.imports import BLOCK_FUNCTIONS
from vectbin.codegen.inst import general, xmm
from vectbin.codegen.outcomes import Assumed, Outcome, Replaced
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.stub import Stub
from vectbin.ir import registers
from vectbin.ir.function import Block, Ending, Function
from vectbin.ir.instruction import Flow
from vectbin.ir.registers import RAX, RDI, RSI
from vectbin.passes.block_context import BlockContext
from vectbin.passes.memfuncs.builder import BlockBuilder, BlockOperation
from vectbin.passes.memfuncs.windows import BlockWindow, Windows
from vectbin.passes.unit import Unit, attempt_each
from vectbin.results import assumptions

_CLOBBERED = registers.CALLER_SAVED & registers.bits(registers.GENERAL)


@dataclass(frozen=True)
class Replacement:
    """A stub for the instruction at `position`."""

    context: BlockContext
    position: int
    windows: list[BlockWindow]
    stub: Stub

    @property
    def assumed(self) -> tuple[Assumed, ...]:
        return tuple(premise for window in self.windows for premise in window.assumed)

    def install(self) -> None:
        for window in self.windows:
            if window.base and window.base.captures:
                self.context.place(self.position, window.base, [])
        self.context.rewritten.instead[self.context.operations[self.position].address] = self.stub


def inline_block_functions(unit: Unit) -> dict[int, Outcome]:
    """A call of anything else has no outcome."""
    return attempt_each(unit.pending("call"), partial(_inline, unit))


def _inline(unit: Unit, address: int) -> Replaced | None:
    function = unit.rewritten.function
    block = function.block_of[address]
    is_call = not block.operations or block.operations[-1].address == address
    name = _import_called(block, unit.extents) if is_call else None
    if name is None or name not in BLOCK_FUNCTIONS:
        return None
    model = BLOCK_FUNCTIONS[name]
    job = BlockOperation(model.action, model.count, value=model.value, limit=model.limit)
    try:
        found = [_replace(BlockContext(unit, caller), job) for caller in _callers(function, block)]
    except Refusal as refusal:
        raise Refusal(Reason.NO_STAND_IN, name=name, cause=refusal) from None
    replacements = list(filter(None, found))
    for replacement in replacements:
        replacement.install()
    assumed = ((assumptions.STANDARD_IMPORT, name), *(premise for each in replacements for premise in each.assumed))
    return Replaced(f"a constant-time {name} in line", assumed) if replacements else None


def _import_called(block: Block, extents: Extents) -> str | None:
    if block.callee is not None:
        return block.callee.name if block.callee.address is None else None
    run = extents.views.strict
    if block.ending is not Ending.CALL or block.address not in run.entering:
        return None
    *_, (call, state) = run.replay(block)
    target = call.semantics.control and run.executor.evaluate(call.semantics.control, state, run.loaded(call, state))
    place = target.place if target else None
    return str(place[0].key) if place and place[0].kind is Kind.IMPORT and not place[1] else None


def _callers(function: Function, block: Block) -> list[Block]:
    """The blocks whose last instruction makes the call. All jumps to one import lead to one empty block."""
    if block.operations:
        return [block]
    sources = [other for other in function.blocks.values() if block.address in other.edges]
    for jump in (source.operations[-1] for source in sources):
        if jump.target != block.address or not (jump.flow is Flow.JUMP or jump.instruction.is_jcc_short_or_near):
            raise Refusal(Reason.ODD_JUMP)
    return sources


def _replace(context: BlockContext, job: BlockOperation) -> Replacement | None:
    """None if the call is best left alone."""
    position = len(context.operations) - 1
    used = 0
    for operation in context.rewritten.function.operations():
        used |= operation.access.reads | operation.access.writes
    vectors = [number for number in range(8) if used >> registers.vector_parts(number)[0] & 1]
    # These carry no argument, and the call would have been free to change them.
    idle = (number for number in range(8, 16) if not used & registers.vector_bits(number))
    finder = Windows(context, position, job.count, 1, dict(zip((RDI, RSI), idle, strict=False)))
    windows = finder.find((RDI, job.action != "compare"), *[(RSI, False)] * (job.action != "fill"))
    if job.action != "compare" and all(window.direct for window in windows):
        return None
    code = BlockBuilder(job, windows, finder.length)
    code.write()
    inputs = code.named | registers.bits(window.pointer for window in windows)
    if job.action == "compare":
        code.put("mov", general(RAX, 32), code.left.at(32))
    else:
        code.put("mov", general(RAX), general(RDI))
    # The callee was free to change these, and a later call must not seem to be passed what they held.
    for location in registers.members(_CLOBBERED & ~(1 << RAX)):
        code.put("mov", general(location, 32), 0)
    for number in vectors:
        code.put("pxor", xmm(number), xmm(number))
    return Replacement(context, position, windows, code.stub(~_CLOBBERED | inputs, _CLOBBERED))
