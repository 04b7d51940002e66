"""Single stores: the value that one would store, and the sweep that puts it in its object or in a dummy-slot copy."""

from collections.abc import Callable

from iced_x86 import Mnemonic, OpKind

from vectbin.analysis.bounds.extents import LINE
from vectbin.codegen import locations, operands
from vectbin.codegen.builder import Roles, left_over, make_stub
from vectbin.codegen.constant_pool import Pool
from vectbin.codegen.stub import Assignment, Bank, Stub, Virtual
from vectbin.ir import registers
from vectbin.ir.function import Block
from vectbin.ir.x86 import SIZE_NAMES
from vectbin.passes.memory.avx512.padded_copy import View, load_low
from vectbin.passes.memory.store_site import Store

UNROLLED_LINES = 16
LANE_TYPES = {1: "b", 2: "w", 4: "d", 8: "q"}
_ARITHMETIC = {Mnemonic.ADD: "vpadd", Mnemonic.INC: "vpadd", Mnemonic.SUB: "vpsub", Mnemonic.DEC: "vpsub"}
_LOGIC = {Mnemonic.XOR: "vpxor", Mnemonic.OR: "vpor", Mnemonic.AND: "vpand"}


def producer(store: Store, old: Virtual | None, value: Virtual) -> Stub:
    """Run the instruction so that what it would store ends up in `value`. `old` holds what it would have read."""
    operation, size = store.operation, store.size
    reserved = operation.access.reads | operation.access.writes
    element = operands.general_stand_in(operation)

    def in_register(assigned: Assignment) -> list[str]:
        assert element is not None
        taken = f"take_scalar {assigned.name(element, 64 if size == 8 else 32)}, {assigned[old]}, 0, {size}, 0"
        changed = operands.with_general(operation, assigned[element])
        return [*[taken] * bool(old), changed, f"vmovq xmm{assigned[value]}, {assigned.name(element)}"]

    if element is not None:
        return Stub(in_register, (value, element, *([old] if old else [])), ~store.live & ~reserved, reserved)
    spare = Virtual(Bank.VECTOR)

    def on_stack(assigned: Assignment) -> list[str]:
        word = locations.TermLocation(registers.RSP, -assigned.lowered).operand(assigned, size)
        fetched = f'enter_word {assigned[value]}, 0, {size}, "{word}"'
        return [operands.with_stack(operation), fetched, *operands.wipe_stack(assigned[spare])]

    return Stub(on_stack, (value, spare), ~store.live & ~reserved, reserved, stack=16)


def rewrite_lines(
    roles: Roles, pool: Pool, extent: int, change: Callable[[], list[str]], unrolled: int = UNROLLED_LINES
) -> list[str]:
    """Load each line from the role `table` on into the role `line`, `change` it, and store it."""
    table, line = roles.general("table"), roles.vector("line")

    def one(number: int, count: int = LINE) -> list[str]:
        address = f"{table}+{number * LINE}"
        return [load_low(roles, pool, line, address, count), *change(), f"store_low {address}, {line}, {count}"]

    lines, tail = divmod(extent, LINE)
    return roles.repeat(lines, unrolled, one, {table: LINE}) + (one(left_over(lines, unrolled), tail) if tail else [])


def blend(store: Store, value: Virtual, pool: Pool) -> Stub:
    """In place."""

    def write(roles: Roles) -> list[str]:
        ones, mask = pool.number((1 << 8 * store.size) - 1, 8), roles.vector("bytes")
        spill = roles.vector("spill") if store.reach.step % store.size else 0
        placed = f"{roles.vector('distance')}, {roles.assigned[value]}, {mask}"
        code = [*store.locate(roles), f"vmovq xmm{roles.vector('distance')}, {roles.general('offset')}"]
        code.append(f"blend_place {placed}, {roles.vector('line')}, {ones}, {pool.qwords(range(8))}")
        code += [f"blend_straddle {spill}, {mask}, {roles.vector('line')}, {ones}"] if spill else []
        if real := roles.assigned.predicate:
            code += [f"all_lanes vpandd, {changed}, {real}" for changed in (mask, spill) if changed]
        change = f"blend_line {roles.vector('line')}, {placed}, {spill}, {roles.mask('hit')}, {pool.qwords((-1, 8))}"
        return code + rewrite_lines(roles, pool, store.extent, lambda: [change])

    return make_stub(write, store.live, store.reads)


def lane_operation(store: Store, block: Block) -> str | None:
    """The vector instruction that can do a read-modify-write where the element lies, if there is one."""
    operation, size = store.operation, store.size
    name = (_ARITHMETIC | _LOGIC if size >= 4 else _ARITHMETIC).get(operation.instruction.mnemonic)
    fits = store.reach.step % size == 0 and store.extent <= LINE << 8 * size
    high_byte = any(field.offset for field in operation.access.operands)
    if name is None or not fits or high_byte or not _flags_die(store, block):
        return None
    return name + LANE_TYPES[size]


def _flags_die(store: Store, block: Block) -> bool:
    """Whether the rest of its block overwrites the flags that it sets, unread. A caller might read them too."""
    flags = store.operation.access.flags_written
    for later in block.operations[store.position + 1 :]:
        if flags & later.access.flags_read:
            return False
        flags &= ~later.access.flags_written
    return not flags


def update(store: Store, name: str, pool: Pool) -> Stub:
    """A read-modify-write in place, in one sweep. `name` comes from `lane_operation`."""
    instruction, size, lane = store.operation.instruction, store.size, LANE_TYPES[store.size]

    def write(roles: Roles) -> list[str]:
        value = roles.vector("value")
        if instruction.op_count == 2 and instruction.op1_kind == OpKind.REGISTER:
            operand = registers.general_name(registers.fields(instruction.op1_register)[0].location, max(8 * size, 32))
        else:
            number = instruction.immediate(1) if instruction.op_count == 2 else 1
            operand = f"{SIZE_NAMES[size]} ptr [{pool.number(number, 8)}]"
        code = [f"vpbroadcast{lane} zmm{value}, {operand}", *store.locate(roles)]
        if real := roles.assigned.predicate:  # a decoy gets the operand that changes nothing
            code.append(
                f"miss_unless_real {value}, {real}"
                if name.startswith("vpand")
                else f"all_lanes vpandd, {value}, {real}"
            )
        code.append(f"vmovq xmm{roles.vector('line')}, {roles.general('offset')}")
        code.append(_aim(roles, pool, roles.vector("line"), size, size, pool.address(b"\1" * LINE)))
        rest = f"{name}, {lane}, {roles.vectors('value', 'wait', 'step')}, {roles.mask('hit')}"
        return code + rewrite_lines(roles, pool, store.extent, lambda: [f"update_line {roles.vector('line')}, {rest}"])

    return make_stub(write, store.live, store.reads)


def slot_store(store: Store, view: View, value: Virtual) -> Stub:
    """To a dummy-slot copy that keeps the element whole, by masked packed stores."""
    shadow, unit = view.shadow, 4 if store.size >= 4 else 1

    def write(roles: Roles) -> list[str]:
        table, offset, element = roles.general("table"), roles.vector("offset"), roles.assigned[value]
        code = [
            *store.locate(roles),
            f"vmovq xmm{offset}, {roles.general('offset')}",
            *view.locate(roles, offset, 1, table),
        ]
        code.append(_aim(roles, shadow.pool, offset, unit, store.size, shadow.pattern(1, 0)))
        code.append(f"vpbroadcast{LANE_TYPES[store.size]} zmm{element}, xmm{element}")
        rest = f"{LANE_TYPES[unit]}, {8 * unit}, {element}, {roles.vectors('wait', 'step')}, {roles.mask('hit')}"
        return code + roles.repeat(
            shadow.lines, UNROLLED_LINES, lambda n: [f"slot_line {table}+{n * LINE}, {rest}"], {table: LINE}
        )

    return make_stub(write, store.live, store.reads, ["masked store"])


def _aim(roles: Roles, pool: Pool, offset: int, unit: int, size: int, idle: str) -> str:
    iota, lanes = (
        pool.address(b"".join(number.to_bytes(unit, "little") for number in numbers))
        for numbers in (range(LINE // unit), [size // unit] * (LINE // unit))
    )
    rest = f"{roles.vectors('wait', 'step')}, {roles.mask('hit')}, {iota}, {lanes}, {idle}"
    return f"slot_aim {LANE_TYPES[unit]}, {unit.bit_length() - 1}, {offset}, {rest}"
