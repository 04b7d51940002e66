"""The pass that replaces `rep movs` and `rep stos` with the stand-ins for `memmove` and `memset`."""

from collections.abc import Collection

from iced_x86 import MemorySizeExt, OpKind, Register

from vectbin.analysis.bounds.extents import Extents
from vectbin.analysis.domain import values
from vectbin.analysis.domain.strict_memory import is_off_stack
from vectbin.codegen.constant_pool import Pool
from vectbin.codegen.outcomes import Outcome, Replaced
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.rewritten import Rewritten
from vectbin.codegen.stub import Assignment
from vectbin.ir import registers
from vectbin.ir.instruction import Operation
from vectbin.ir.registers import RAX, RCX, RDI, RSI
from vectbin.ir.x86 import STRING_COPIES, STRING_FILLS
from vectbin.options import Options
from vectbin.passes.block_context import BlockContext
from vectbin.passes.memfuncs.calls import Replacement, make_stub
from vectbin.passes.memfuncs.code import COUNT_SLOT, FLAGS_SLOT, BlockCode, Job
from vectbin.passes.memfuncs.windows import Window, Windows
from vectbin.results import assumptions


def is_repeat(operation: Operation) -> bool:
    """Whether it is a string instruction that this pass takes up."""
    instruction = operation.instruction
    repeats = instruction.is_string_instruction and instruction.has_rep_prefix
    return bool(repeats and instruction.mnemonic in (*STRING_COPIES, *STRING_FILLS))


def harden_repeats(
    rewritten: Rewritten, extents: Extents, repeats: Collection[int], options: Options, pool: Pool
) -> dict[int, Outcome]:
    outcomes: dict[int, Outcome] = {}
    for address in repeats:
        bench = BlockContext(rewritten, rewritten.function.block_of[address], extents, options, pool)
        try:
            outcomes[address] = _harden(bench, [operation.address for operation in bench.operations].index(address))
        except Refusal as refusal:
            outcomes[address] = refusal
    return outcomes


def _harden(bench: BlockContext, position: int) -> Replaced:
    instruction = bench.operations[position].instruction
    if instruction.op0_kind != OpKind.MEMORY_ESRDI or instruction.segment_prefix in (Register.FS, Register.GS):
        raise Refusal(Reason.ODD_ADDRESS)
    if bench.terms.block.may_trap:
        raise Refusal(Reason.HAS_HANDLER)
    if bench.rewritten.function.sets_direction:
        raise Refusal(Reason.STRING_BACKWARDS)
    element, moves = MemorySizeExt.size(instruction.memory_size), instruction.mnemonic in STRING_COPIES
    finder = Windows(bench, position, RCX, element, {})
    windows = finder.find((RDI, True), *[(RSI, False)] * moves)
    if all(window.direct for window in windows):
        raise Refusal(Reason.STRING_PUBLIC)
    if not moves and not _keeps_pattern(bench, position, windows[0], element):
        raise Refusal(Reason.STRING_UNALIGNED)
    job = Job("move", RCX, element) if moves else Job("fill", RCX, element, value=RAX)
    code = BlockCode(job, windows, finder.length, bench.pool)
    overlaps = moves and not _are_apart(bench, position)

    def render(assigned: Assignment) -> list[str]:
        lines = code.render(assigned)
        if overlaps:
            lines = _while_overlapping(lines, assigned, code)
        if bench.live[position + 1] & registers.FLAGS:
            spare = ", ".join(assigned.name(code.scratch[role], 8) for role in ("word", "mask"))
            lines = [f"block_keep_flags {FLAGS_SLOT}", *lines, f"block_restore_flags {FLAGS_SLOT}, {spare}"]
        advanced = (registers.general_name(window.pointer) for window in windows)
        return [*lines, *(f"lea {name}, [{name}+rcx*{element}]" for name in advanced), "mov ecx, 0"]

    inputs = registers.bits((RDI, RCX, RSI if moves else RAX))
    stub = make_stub(code, render, inputs, ~bench.live[position], inputs)
    replacement = Replacement(bench, position, windows, stub)
    replacement.install()
    guesses = (*replacement.guesses, *[(assumptions.NO_OVERLAP, f"at {instruction.ip:#x}")] * overlaps)
    return Replaced(f"a constant-time {'copy' if moves else 'fill'} in line", guesses)


def _keeps_pattern(bench: BlockContext, position: int, window: Window, element: int) -> bool:
    """Whether each byte of the window gets the same byte of the element, wherever the block starts."""
    value = values.truncate(bench.terms.registers[position][RAX].value, 8 * element).number
    is_uniform = value.exact and len(set(value.ones.to_bytes(element, "little"))) == 1
    return is_uniform or not window.span or window.step % element == 0


def _are_apart(bench: BlockContext, position: int) -> bool:
    """Whether one block is on the function's stack and the other is not."""
    sides = [bench.terms.registers[position][pointer].value.parts for pointer in (RDI, RSI)]
    local = [bool(parts) and all(root.is_local for root, _ in parts) for parts in sides]
    elsewhere = [bool(parts) and all(is_off_stack(*part) for part in parts) for parts in sides]
    return any(local) and any(elsewhere)


def _while_overlapping(move: list[str], assigned: Assignment, code: BlockCode) -> list[str]:
    """`rep movs` to a little above its source repeats the first bytes. Each further `memmove` adds one repetition."""
    gap, bad, element = assigned.name(code.scratch["mask"]), assigned.name(code.scratch["word"]), code.job.element
    again, done = f"{assigned.label}_again", f"{assigned.label}_done"
    lines = [f"lea {gap}, [rcx*{element}]", f"mov [{COUNT_SLOT}], {gap}", f"{again}:", *move]
    lines += [f"mov {gap}, rdi", f"sub {gap}, rsi", f"sub {gap}, 1"]  # so that no gap is the widest
    if assigned.predicate:
        lines += [f"mov {bad}, [{assigned.predicate}]", f"not {bad}", f"or {gap}, {bad}"]
    lines += [f"mov {bad}, 0", f"cmp {bad}, 1", f"sbb [{COUNT_SLOT}], {gap}", f"jbe {done}"]  # less the whole gap
    if element > 1:  # an element that overlaps itself is beyond this
        lines += [f"cmp {gap}, {element - 1}", f"sbb {bad}, {bad}", f"block_trap {bad}"]
    return [*lines, f"jmp {again}", f"{done}:", f"mov qword ptr [{COUNT_SLOT}], 0"]
