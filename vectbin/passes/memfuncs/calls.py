"""The pass that replaces calls of the C library with constant-time code in line.

`memcpy` may overlap too: its version from before glibc 2.14 is `memmove`, and on x86-64 the later one acts so.
"""

from functools import partial

from vectbin.analysis.bounds.extents import Extents
from vectbin.analysis.domain.roots import Kind
from vectbin.analysis.models.by_value import CharacterFunction, LocaleSlot, Rounding
from vectbin.analysis.models.imports import STAND_INS
from vectbin.analysis.models.libc import BlockFunction, StringFunction
from vectbin.codegen.builder import Builder
from vectbin.codegen.inst import general, xmm
from vectbin.codegen.outcomes import Outcome, Replaced
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.ir import registers
from vectbin.ir.function import Block, Ending, Function
from vectbin.ir.instruction import Flow
from vectbin.ir.registers import RAX, RDI, RSI
from vectbin.passes.block_context import BlockContext
from vectbin.passes.memfuncs.builder import BlockBuilder, BlockOperation
from vectbin.passes.memfuncs.replacement import Replacement, StandIn
from vectbin.passes.memfuncs.strings import StringCall
from vectbin.passes.memfuncs.windows import Length, Windows
from vectbin.passes.unit import Unit, attempt_each
from vectbin.passes.valuefuncs import characters
from vectbin.passes.valuefuncs.rounding import write_rounding
from vectbin.results import assumptions

_CLOBBERED = registers.CALLER_SAVED & registers.bits(registers.GENERAL)


def inline_library_calls(unit: Unit) -> dict[int, Outcome]:
    """A call of anything without a stand-in has no outcome."""
    used = 0
    for operation in unit.rewritten.function.operations() if unit.pending("call") else ():
        used |= operation.access.reads | operation.access.writes
    return attempt_each(unit.pending("call"), partial(_inline, unit, used))


def _inline(unit: Unit, used: int, address: int) -> Replaced | None:
    """`used` has the locations that the function names."""
    function = unit.rewritten.function
    block = function.block_of[address]
    is_call = not block.operations or block.operations[-1].address == address
    name = _import_called(block, unit.extents) if is_call else None
    if name is None or name not in STAND_INS:
        return None
    try:
        contexts = [BlockContext(unit, caller) for caller in _callers(function, block)]
        found = [(context, stand_in) for context in contexts if (stand_in := _write(context, name, used))]
    except Refusal as refusal:
        raise Refusal(Reason.NO_STAND_IN, name=name, cause=refusal) from None
    assumed, residue = [(assumptions.STANDARD_IMPORT, name)], None
    for context, stand_in in found:
        replacement = _in_place_of_call(context, stand_in, used)
        replacement.install()
        assumed += [*replacement.assumed, *stand_in.assumed]
        residue = residue or stand_in.residue
    method = f"{name} in line" if residue else f"a constant-time {name} in line"
    return Replaced(method, tuple(assumed), residue=residue) if found else None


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


def _write(context: BlockContext, name: str, used: int) -> StandIn | None:
    """None if the call is best left alone. Raises Refusal."""
    # These carry no argument, and the call would have been free to change them.
    idle = (number for number in range(8, 16) if not used & registers.vector_bits(number))
    parking = dict(zip((RDI, RSI), idle, strict=False))
    match model := STAND_INS[name]:
        case BlockFunction():
            return _block_function(context, model, parking)
        case StringFunction():
            return StringCall(context, name, model, parking).write()
        case Rounding():
            write_rounding(code := Builder(), model)
            return StandIn(code, general(RAX) if model.to_integer else xmm(0))
        case CharacterFunction():
            characters.write_character_function(code := Builder(), context, name, model)
            return StandIn(code, general(RAX), changes=characters.CHANGED_BY_CALLEE)
        case LocaleSlot():
            characters.write_table_address(code := Builder(), context, name)
            return StandIn(code, general(RAX), changes=characters.CHANGED_BY_CALLEE)


def _block_function(context: BlockContext, model: BlockFunction, parking: dict[int, int]) -> StandIn | None:
    position = len(context.operations) - 1
    job = BlockOperation(model.action, model.count, value=model.value, limit=model.limit)
    finder = Windows(context, position, Length.of(context, position, model.count), parking)
    windows = finder.find((RDI, job.action != "compare"), *[(RSI, False)] * (job.action != "fill"))
    if job.action != "compare" and all(window.direct for window in windows):
        return None
    code = BlockBuilder(job, windows, finder.length)
    code.write()
    return StandIn(code, code.left.at(32) if job.action == "compare" else general(RDI), windows)


def _in_place_of_call(context: BlockContext, stand_in: StandIn, used: int) -> Replacement:
    code, result = stand_in.code, stand_in.result
    inputs, is_float = code.named | registers.bits(x.pointer for x in stand_in.windows), result == xmm(0)
    if result not in (xmm(0), general(RAX)):
        code.put("mov", general(RAX, result.width), result)
    # The callee was free to change these, and a later call must not seem to be passed what they held.
    for location in registers.members(_CLOBBERED & ~(1 << RAX) | is_float << RAX):
        code.put("mov", general(location, 32), 0)
    for number in range(is_float, 8):
        if (used | inputs) >> registers.vector_parts(number)[0] & 1:
            code.put("pxor", xmm(number), xmm(number))
    stub = code.stub(~_CLOBBERED | inputs, _CLOBBERED | stand_in.changes)
    return Replacement(context, len(context.operations) - 1, stand_in.windows, stub)
