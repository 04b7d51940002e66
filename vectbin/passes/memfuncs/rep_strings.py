"""The pass that replaces `rep movs` and `rep stos` with the stand-ins for `memmove` and `memset`."""

from iced_x86 import MemorySizeExt, OpKind, Register

from vectbin.analysis.domain import values
from vectbin.analysis.domain.strict_memory import is_off_stack
from vectbin.codegen.inst import PREDICATE, general
from vectbin.codegen.outcomes import Outcome, Replaced
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.ir import registers
from vectbin.ir.registers import RAX, RCX, RDI, RSI
from vectbin.ir.x86 import STRING_COPIES
from vectbin.passes.block_context import BlockContext
from vectbin.passes.memfuncs.builder import COUNT_SLOT, FLAGS_SLOT, BlockBuilder, BlockOperation
from vectbin.passes.memfuncs.replacement import Replacement
from vectbin.passes.memfuncs.windows import BlockWindow, Length, Windows
from vectbin.passes.unit import Unit, attempt_each
from vectbin.results import assumptions


def inline_string_instructions(unit: Unit) -> dict[int, Outcome]:
    operations = filter(None, (unit.rewritten.function.operation_at(at) for at in dict(unit.leaks)))
    repeats = (operation.address for operation in operations if operation.is_repeat)
    return attempt_each(repeats, lambda address: _harden(*BlockContext.at(unit, address)))


def _harden(context: BlockContext, position: int) -> Replaced:
    instruction = context.operations[position].instruction
    if instruction.op0_kind != OpKind.MEMORY_ESRDI or instruction.segment_prefix in (Register.FS, Register.GS):
        raise Refusal(Reason.ODD_ADDRESS)
    if context.terms.block.may_trap:
        raise Refusal(Reason.HAS_HANDLER)
    if context.rewritten.function.sets_direction:
        raise Refusal(Reason.STRING_BACKWARDS)
    element, moves = MemorySizeExt.size(instruction.memory_size), instruction.mnemonic in STRING_COPIES
    finder = Windows(context, position, Length.of(context, position, RCX, element), {})
    windows = finder.find((RDI, True), *[(RSI, False)] * moves)
    if all(window.direct for window in windows):
        raise Refusal(Reason.STRING_PUBLIC)
    if not moves and not _keeps_pattern(context, position, windows[0], element):
        raise Refusal(Reason.STRING_UNALIGNED)
    job = BlockOperation("move", RCX, element) if moves else BlockOperation("fill", RCX, element, value=RAX)
    code = BlockBuilder(job, windows, finder.length)
    overlaps, keeps_flags = moves and not _are_apart(context, position), context.live[position + 1] & registers.FLAGS
    if keeps_flags:
        code.macro("block_keep_flags", FLAGS_SLOT)
    if overlaps:
        _while_overlapping(code)
    else:
        code.write()
    if keeps_flags:
        code.macro("block_restore_flags", FLAGS_SLOT, code.word.at(8), code.bits.at(8))
    for pointer in (general(window.pointer) for window in windows):
        code.put("lea", pointer, pointer + general(RCX) * element)
    code.put("mov", general(RCX, 32), 0)
    replacement = Replacement(context, position, windows, code.stub(context.live[position]))
    replacement.install()
    assumed = (*replacement.assumed, *[(assumptions.NO_OVERLAP, f"at {instruction.ip:#x}")] * overlaps)
    return Replaced(f"a constant-time {'copy' if moves else 'fill'} in line", assumed)


def _keeps_pattern(context: BlockContext, position: int, window: BlockWindow, element: int) -> bool:
    """Whether each byte of the window gets the same byte of the element, wherever the block starts."""
    value = values.truncate(context.terms.registers[position][RAX].value, 8 * element).number
    is_uniform = value.exact and len(set(value.ones.to_bytes(element, "little"))) == 1
    return is_uniform or not window.span or window.step % element == 0


def _are_apart(context: BlockContext, position: int) -> bool:
    """Whether one block is on the function's stack and the other is not."""
    sides = [context.terms.registers[position][pointer].value.parts for pointer in (RDI, RSI)]
    local = [bool(parts) and all(root.is_local for root, _ in parts) for parts in sides]
    elsewhere = [bool(parts) and all(is_off_stack(*part) for part in parts) for parts in sides]
    return any(local) and any(elsewhere)


def _while_overlapping(code: BlockBuilder) -> None:
    """`rep movs` to a little above its source repeats the first bytes. Each further `memmove` adds one repetition."""
    gap, bad, element, done = code.bits, code.word, code.job.element, code.label()
    code.put("lea", gap, general(RCX) * element)
    code.put("mov", COUNT_SLOT, gap)
    again = code.place()
    code.write()
    code.put("mov", gap, general(RDI))
    code.put("sub", gap, general(RSI))
    code.put("sub", gap, 1)  # so that no gap is the widest
    with code.when(predicated=True):
        code.put("mov", bad, PREDICATE)
        code.put("not", bad)
        code.put("or", gap, bad)
    code.put("mov", bad, 0)
    code.put("cmp", bad, 1)
    code.put("sbb", COUNT_SLOT, gap)  # less the whole gap
    code.put("jbe", done)
    if element > 1:  # an element that overlaps itself is beyond this
        code.put("cmp", gap, element - 1)
        code.put("sbb", bad, bad)
        code.macro("block_trap", bad)
    code.put("jmp", again)
    code.place(done)
    code.put("mov", COUNT_SLOT.at(64), 0)
