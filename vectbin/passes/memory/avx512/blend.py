"""Single stores: the value that one would store, and the sweep that puts it in its object or in a dummy-slot copy."""

from collections.abc import Callable

from iced_x86 import Mnemonic

from vectbin.codegen import operands
from vectbin.codegen.builder import Builder, left_over
from vectbin.codegen.constants import data, lanes, literal
from vectbin.codegen.decode import operand_of
from vectbin.codegen.inst import PREDICATE, STUB_BYTES, Operand, number
from vectbin.codegen.regalloc import wipe
from vectbin.codegen.stub import Stub
from vectbin.ir.function import Block
from vectbin.ir.x86 import LINE
from vectbin.passes.memory import shared_stores
from vectbin.passes.memory.avx512.consumers import wipe_stack
from vectbin.passes.memory.avx512.padded_copy import CopyView, load_low
from vectbin.passes.memory.sites import StoreSite

UNROLLED_LINES = 16
LANE_TYPES = {1: "b", 2: "w", 4: "d", 8: "q"}
_ARITHMETIC = {Mnemonic.ADD: "vpadd", Mnemonic.INC: "vpadd", Mnemonic.SUB: "vpsub", Mnemonic.DEC: "vpsub"}
_LOGIC = {Mnemonic.XOR: "vpxor", Mnemonic.OR: "vpor", Mnemonic.AND: "vpand"}


def producer(store: StoreSite, old: Operand | None, value: Operand) -> Stub:
    """Run the instruction so that what it would store ends up in `value`. `old` holds what it would have read."""
    code, size = Builder(), store.size
    if element := operands.general_stand_in(store.operation):
        if old:
            code.macro("take_scalar", element.at(64 if size == 8 else 32), old, 0, size, 0)
        code.own(store.operation, element)
        code.put("vmovq", value.xmm, element.at(64))
    else:
        code.own(store.operation, STUB_BYTES)
        code.macro("enter_word", value, 0, size, STUB_BYTES.at(8 * size))
        wipe_stack(code)
    return code.stub(store.live)


def rewrite_lines(code: Builder, extent: int, change: Callable[[], None], unrolled: int = UNROLLED_LINES) -> None:
    """Load each line from the role `table` on into the role `line`, `change` it, and store it."""
    table, line = code.general("table"), code.vector("line")

    def one(number: int, count: int = LINE) -> None:
        load_low(code, line, table + number * LINE, count)
        change()
        code.macro("store_low", table + number * LINE, line, count)

    lines, tail = divmod(extent, LINE)
    code.repeat(lines, unrolled, one, {table: LINE})
    if tail:
        one(left_over(lines, unrolled), tail)


def blend(store: StoreSite, value: Operand) -> Stub:
    """In place."""
    code, ones = Builder(), literal((1 << 8 * store.size) - 1, 8)
    distance, mask, line = code.vectors("distance", "bytes", "line")
    spill = code.vector("spill") if store.reach.step % store.size else None
    store.locate(code)
    code.put("vmovq", distance.xmm, code.general("offset"))
    code.macro("blend_place", distance, value, mask, line, ones, lanes(range(8), 8))
    if spill:
        code.macro("blend_straddle", spill, mask, line, ones)
    with code.when(predicated=True):
        for changed in filter(None, (mask, spill)):
            code.macro("all_lanes", "vpandd", changed, PREDICATE)
    change = line, distance, value, mask, spill or 0, code.mask("hit"), lanes((-1, 8), 8)
    rewrite_lines(code, store.extent, lambda: code.macro("blend_line", *change))
    return code.stub(store.live)


def swaps(store: StoreSite, value: Operand | None) -> Stub:
    """In place, where others may be using the bytes. A fused update has no `value`."""
    code = Builder()
    code.stack = shared_stores.BYTES
    if value:
        code.put("vmovq", STUB_BYTES.at(64), value.xmm)
    else:
        store.operand_to(code, STUB_BYTES)
    store.sweep_in_steps(code, STUB_BYTES)
    code.add(*wipe(STUB_BYTES, shared_stores.BYTES))
    return code.stub(store.live)


def lane_operation(store: StoreSite, block: Block) -> str | None:
    """The vector instruction that can do a read-modify-write where the element lies, if there is one."""
    operation, size = store.operation, store.size
    name = (_ARITHMETIC | _LOGIC if size >= 4 else _ARITHMETIC).get(operation.instruction.mnemonic)
    fits = store.reach.step % size == 0 and store.extent <= LINE << 8 * size
    if name is None or not fits or operands.has_high_byte(operation) or not _flags_die(store, block):
        return None
    return name + LANE_TYPES[size]


def _flags_die(store: StoreSite, block: Block) -> bool:
    """Whether the rest of its block overwrites the flags that it sets, unread. A caller might read them too."""
    flags = store.operation.access.flags_written
    for later in block.operations[store.position + 1 :]:
        if flags & later.access.flags_read:
            return False
        flags &= ~later.access.flags_written
    return not flags


def update(store: StoreSite, name: str) -> Stub:
    """A read-modify-write in place, in one sweep. `name` comes from `lane_operation`."""
    code, instruction, size = Builder(), store.operation.instruction, store.size
    value, line = code.vectors("value", "line")
    source = operand_of(instruction, 1) if instruction.op_count == 2 else number(1)
    source = source.at(max(8 * size, 32)) if source.is_register else literal(source.number, 8).at(8 * size)
    code.put(f"vpbroadcast{LANE_TYPES[size]}", value, source)
    store.locate(code)
    with code.when(predicated=True):  # a decoy gets the operand that changes nothing
        if name.startswith("vpand"):
            code.macro("miss_unless_real", value, PREDICATE)
        else:
            code.macro("all_lanes", "vpandd", value, PREDICATE)
    code.put("vmovq", line.xmm, code.general("offset"))
    aimed = _aim(code, line, size, size, data(b"\1" * LINE))
    rewrite_lines(code, store.extent, lambda: code.macro("update_line", line, name, LANE_TYPES[size], value, *aimed))
    return code.stub(store.live)


def slot_store(store: StoreSite, view: CopyView, value: Operand) -> Stub:
    """To a dummy-slot copy that keeps the element whole, by masked packed stores."""
    code, unit = Builder(), 4 if store.size >= 4 else 1
    table, offset = code.general("table"), code.vector("offset")
    code.tags.add("masked store")
    store.locate(code)
    code.put("vmovq", offset.xmm, code.general("offset"))
    view.locate(code, offset, 1)
    rest = LANE_TYPES[unit], 8 * unit, value, *_aim(code, offset, unit, store.size, view.copy.pattern(1, 0))
    code.put(f"vpbroadcast{LANE_TYPES[store.size]}", value, value.xmm)
    code.repeat(
        view.copy.lines, UNROLLED_LINES, lambda n: code.macro("slot_line", table + n * LINE, *rest), {table: LINE}
    )
    return code.stub(store.live)


def _aim(code: Builder, offset: Operand, unit: int, size: int, idle: Operand) -> tuple[Operand, Operand, Operand]:
    """Returns the registers by which each line finds the lanes that are hit."""
    aimed, count = (code.vector("wait"), code.vector("step"), code.mask("hit")), LINE // unit
    rows = lanes(range(count), unit), lanes([size // unit] * count, unit), idle
    code.macro("slot_aim", LANE_TYPES[unit], unit.bit_length() - 1, offset, *aimed, *rows)
    return aimed
