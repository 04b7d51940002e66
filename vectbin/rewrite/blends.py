"""Replace a store at a secret address with one that rewrites its whole object in place."""

from iced_x86 import Mnemonic

from vectbin.analysis.extents import LINE, Reach
from vectbin.program import registers
from vectbin.program.access import memory_operand
from vectbin.program.operation import Flow, Operation
from vectbin.rewrite import holders, operands
from vectbin.rewrite.bases import Base
from vectbin.rewrite.pool import Pool
from vectbin.rewrite.stub import Assignment, Bank, Refusal, Stub, Virtual

_UNROLLED_LINES = 16
"""As many as `tree_repeat` steps over."""
_BIT_CHANGES = (Mnemonic.BTS, Mnemonic.BTR, Mnemonic.BTC)


def element_size(operation: Operation) -> int:
    """The bytes that a store writes. Raises Refusal unless its instruction can put them somewhere else."""
    instruction, access = operation.instruction, operation.access
    if instruction.has_lock_prefix or instruction.mnemonic == Mnemonic.XCHG:
        raise Refusal("an atomic store cannot be made in several steps")
    plain = operation.flow is Flow.NEXT and memory_operand(instruction) is not None and len(access.memory) == 1
    plain = plain and not any(field.location in registers.GENERAL for field in access.results)
    plain = plain and not (instruction.mnemonic in _BIT_CHANGES and instruction.op1_register)
    if not plain or operands.uses_stack_pointer(operation):
        raise Refusal("this kind of store is not hardened")
    use = access.memory[0]
    if not use.certain or operation.semantics.mask or use.size not in (1, 2, 4, 8):
        raise Refusal("only unmasked stores of 1, 2, 4 or 8 bytes are hardened")
    if use.reads and operands.general_stand_in(operation) is None:
        raise Refusal("this kind of store is not hardened")
    holders.check_plain_address(operation)
    return use.size


def producer(operation: Operation, size: int, old: Virtual | None, value: Virtual, live: int) -> Stub:
    """Run the instruction so that what it would store ends up in `value`. `old` holds what it would have read."""
    reserved = operation.access.reads | operation.access.writes
    element = operands.general_stand_in(operation)

    def in_register(assigned: Assignment) -> list[str]:
        assert element is not None
        taken = f"take_scalar {assigned.name(element, 64 if size == 8 else 32)}, {assigned[old]}, 0, {size}, 0"

        changed = operands.with_general(operation, assigned[element])
        return [*[taken] * bool(old), changed, f"vmovq xmm{assigned[value]}, {assigned.name(element)}"]

    if element is not None:
        return Stub(in_register, (value, element, *([old] if old else [])), ~live & ~reserved, reserved)
    spare = Virtual(Bank.VECTOR)

    def on_stack(assigned: Assignment) -> list[str]:
        word = holders.Holder(registers.RSP, -assigned.lowered).operand(assigned, size)
        fetched = f'enter_word {assigned[value]}, 0, {size}, "{word}"'
        return [operands.with_stack(operation), fetched, *operands.wipe_stack(assigned[spare])]

    return Stub(on_stack, (value, spare), ~live & ~reserved, reserved, stack=16)


def blend(operation: Operation, size: int, reach: Reach, base: Base, value: Virtual, live: int, pool: Pool) -> Stub:
    lines, tail = divmod(reach.span + size, LINE)
    loops = lines // _UNROLLED_LINES if lines > 2 * _UNROLLED_LINES else 0
    table, offset = Virtual(Bank.GENERAL), Virtual(Bank.GENERAL)
    distance, mask, shift, line = (Virtual(Bank.VECTOR) for _ in range(4))
    spill = Virtual(Bank.VECTOR) if reach.step % size else None
    chosen, last = Virtual(Bank.MASK), Virtual(Bank.MASK) if tail else None
    counter = Virtual(Bank.GENERAL, 1 << registers.RCX) if loops or reach.guard else None

    def render(assigned: Assignment) -> list[str]:
        start, ones = assigned.name(table), pool.number((1 << 8 * size) - 1, 8)
        code = base.compute(assigned, table, offset)
        code += holders.offset_from(operation, assigned, start, assigned.name(offset))
        if reach.guard:
            span, outside = pool.number(reach.span, 8), f"{assigned.label}_outside"
            rest = f"{assigned[line]}, {assigned[chosen]}, {assigned.predicate or ''}"
            code.append(f"guard_offset {assigned.name(offset)}, {span}, {outside}, {rest}")
        registers_used = f"{assigned[distance]}, {assigned[value]}, {assigned[mask]}"
        code.append(f"vmovq xmm{assigned[distance]}, {assigned.name(offset)}")
        code.append(f"blend_place {registers_used}, {assigned[shift]}, {ones}, {pool.qwords(range(8))}")
        if spill:
            code.append(f"blend_straddle {assigned[spill]}, {assigned[mask]}, {assigned[shift]}, {ones}")
        for bytes_changed in filter(None, (mask, spill)) if assigned.predicate else ():
            code.append(f"all_lanes vpandd, {assigned[bytes_changed]}, {assigned.predicate}")

        def one(number: int, partial: int = 0) -> str:
            rest = f"{assigned[spill]}, {assigned[line]}, {assigned[chosen]}, {pool.qwords((-1, 8))}, {partial}"
            return f"blend_line {start}+{number * LINE}, {registers_used}, {rest}"

        if loops:
            code += [f"mov ecx, {loops}", "2:", *map(one, range(_UNROLLED_LINES)), f"tree_repeat 2b, {start}"]
        left = lines - loops * _UNROLLED_LINES
        code += map(one, range(left))
        if last:
            code += [
                f"kmovq k{assigned[last]}, qword ptr [{pool.number((1 << tail) - 1, 8)}]",
                one(left, assigned[last]),
            ]
        return [*code, "jmp 1f", f"{assigned.label}_outside:", "ud2", "1:"] if reach.guard else code

    wanted = (value, *base.saved, table, offset, distance, mask, shift, line, spill, chosen, last, counter)
    reads = base.reads | operation.access.reads
    needs = tuple(virtual for virtual in wanted if virtual)
    return Stub(render, needs, ~live & ~reads, reads, tags=frozenset(["guard"] if reach.guard else []))
