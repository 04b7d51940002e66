"""The pass over loops that walk along a secret row: one sweep fetches the elements of several iterations.

A *window* is the rest of the aligned piece of the row that an element lies in. A piece is the largest power of two that
divides the stride, up to a vector, so a window lies on its element's page, and its length is the same in every row. It
waits in the outer frame, and is dropped when the loop ends, or is about to store into the matrix. Unless the matrix
is owned, it serves a later iteration only in a process where nobody else could have changed the row meanwhile.
"""

from vectbin.analysis.bounds.extents import Readability
from vectbin.analysis.bounds.run_time.extent import RunTimeExtent
from vectbin.analysis.domain.state import State
from vectbin.analysis.domain.values import Value
from vectbin.codegen import operands
from vectbin.codegen.builder import Builder
from vectbin.codegen.decode import address_of
from vectbin.codegen.inst import RCX, Operand
from vectbin.codegen.outcomes import Outcome, Swept
from vectbin.codegen.reasons import Refusal
from vectbin.codegen.regalloc import wipe
from vectbin.elf.headers import PAGE
from vectbin.ir.function import Ending
from vectbin.ir.instruction import Operation
from vectbin.ir.structure import Loop
from vectbin.passes.block_context import BlockContext
from vectbin.passes.division.strategy import is_integer_division
from vectbin.passes.memory.aliases import is_comparable, orders_memory
from vectbin.passes.memory.lookup import Lookup
from vectbin.passes.memory.run_time import loads
from vectbin.passes.memory.run_time.base import RunTimeBase
from vectbin.passes.memory.run_time.outer_frame import FrameUser
from vectbin.passes.memory.sites import describe_load
from vectbin.passes.unit import Unit

_LENGTH, _MORE, _TABLE, _SPAN, _OFFSET, _ELEMENT, _WINDOW = 0, 8, 16, 24, 32, 40, 56
"""The window's length, or zero; that less one, for the sweep; the extent that was swept; the offset of the row in that;
and the element that the instruction gets."""
_MAX_STORES = 4


def cache_rows(unit: Unit) -> dict[int, Outcome]:
    """It leaves what it cannot do to the ordinary sweeps."""
    outcomes: dict[int, Outcome] = {}
    stores, rewritten = set(unit.pending("store")), unit.rewritten
    is_allowed = unit.options.batch and not unit.options.channels and unit.extents.limits.run_time_lengths
    is_allowed = is_allowed and not rewritten.scopes  # a network may keep values in the registers that a sweep borrows
    loops = [x for x in rewritten.function.structure.loops() if is_allowed and not any(map(_is_loop, x.body))]
    for at in (at for at in unit.pending("load") if at not in stores and loops):
        block = rewritten.function.block_of[at].address
        for loop in (x for x in loops if block in x.blocks and block not in rewritten.regions):
            try:
                outcomes |= _cache(unit, loop, *BlockContext.at(unit, at))
            except Refusal:
                continue
    return outcomes


def _is_loop(item: int | Loop) -> bool:
    return isinstance(item, Loop)


def _cache(unit: Unit, loop: Loop, context: BlockContext, position: int) -> dict[int, Outcome]:
    """Raises Refusal."""
    lookup, frame = describe_load(context, position), FrameUser(unit.rewritten, unit.extents)
    operation, extent, size = lookup.operation, lookup.reach.run_time, unit.target.vector_bits // 8
    if not extent or not _walks_a_row(unit, loop, extent) or lookup.reach.evidence is not Readability.UNPROVEN:
        return {}
    is_odd = operands.needs_alignment(operation) or operands.uses_stack_pointer(operation)
    stores, after = _stores(unit, loop, context, position), _after(unit, loop, frame)
    if is_odd or is_integer_division(operation) or stores is None or after is None:
        return {}
    start, end = frame.at(operation), frame.at(after)
    frame.check()
    if (code := unit.target.row_builder(unit, context.live[position])) is None:
        return {}
    base = context.base(lookup.reach, position)
    assert isinstance(base, RunTimeBase)
    slot = frame.claim().zeroed_slots(("row", operation.address), (_WINDOW + size) // 8)
    _Cache(unit, code, lookup, base, start + slot).write(stores, is_owned=extent.is_declared)
    context.place(position, None, [code.stub(context.live[position])])

    (code := Builder()).own(operation, start + slot + _ELEMENT)
    unit.rewritten.instead[operation.address] = code.stub(context.live[position + 1] & ~operation.access.writes)
    (code := Builder()).add(*wipe(end + slot, _WINDOW + size))
    frame.put_before(after, code)
    method = f"{loads.method(lookup)}, for up to {size // lookup.size} iterations at once"
    return {operation.address: Swept.of(lookup.reach, lookup.size, method, "packed", "in place")}


def _walks_a_row(unit: Unit, loop: Loop, extent: RunTimeExtent) -> bool:
    """Whether each iteration passes the site, with the same row and another column."""
    forms, site = unit.extents.run_time.forms, extent.moment
    latches = loop.blocks.intersection(forms.structure.predecessors[loop.head])
    if not extent.stride or not all(site.block in forms.dominators(latch) for latch in latches):
        return False
    row = forms.of(site, site.operation.access.memory[0].address) - extent.start
    moves = (any(symbol.block in loop.blocks for symbol in x.symbols()) for x in (row, extent.span, extent.start))
    return list(moves) == [False, False, True]


def _after(unit: Unit, loop: Loop, frame: FrameUser) -> Operation | None:
    """The instruction that follows the loop, if only a counter ends that, so that it waits for nobody."""
    blocks = unit.rewritten.function.blocks
    exits = [(at, to) for at in loop.blocks for to in blocks[at].edges if to not in loop.blocks]
    if len(exits) != 1 or any(blocks[at].ending is not Ending.LOCAL or blocks[at].may_trap for at in loop.blocks):
        return None
    source, target = exits[0]
    is_plain = blocks[target].operations and not {source, target} & unit.rewritten.regions.keys()
    is_counted = _is_counted(unit, loop, source, target)
    return blocks[target].operations[0] if is_counted and is_plain and frame.takes_stubs(target) else None


def _is_counted(unit: Unit, loop: Loop, source: int, target: int) -> bool:
    """Whether an edge tests only the loop's variables, and what was there before it."""
    state, block_of = unit.extents.views.strict.arriving(target).get(source), unit.rewritten.function.block_of
    if state is None or state.compared is None:
        return False
    names = (value.vn for value in state.compared[:2] if not value.place)
    made = ((name.definition if name else (source, None)) for name in names)
    inside = ((at, which) for at, which in made if at in block_of and block_of[at].address in loop.blocks)
    return all(at == loop.head and isinstance(which, tuple) and which[0] == "merge" for at, which in inside)


def _stores(unit: Unit, loop: Loop, context: BlockContext, position: int) -> list[Operand] | None:
    """The operands of the loop's, as they are at the site, if each can be had there."""
    found, secret = [], {at for at, channel in unit.leaks if channel == "store"}
    for block in (unit.rewritten.function.blocks[at] for at in sorted(loop.blocks)):
        for number, operation in enumerate(block.operations):
            if orders_memory(operation) or operation.address in secret:
                return None
            if any(use.writes for use in operation.access.memory):
                there = unit.extents.terms(block).states[number]
                if not is_comparable(operation) or (operand := _moved(context, position, operation, there)) is None:
                    return None
                found.append(operand)
    return found if len(found) <= _MAX_STORES else None


def _moved(context: BlockContext, position: int, store: Operation, state: State) -> Operand | None:
    """The operand that names, at a position, the bytes that a store writes in its own `state`."""
    machine, operand = context.extents.views.strict.machine, address_of(store.instruction)
    for register, scale in ((operand.base, 1), (operand.scaled, operand.scale)):
        if register:
            distance = _distance(*(machine.get(x, register.number) for x in (context.terms.states[position], state)))
            if distance is None or abs(distance) > PAGE or not context.live[position] & register.locations:
                return None
            operand += distance * scale
    return operand.at(8 * store.access.memory[0].size)


def _distance(first: Value, second: Value) -> int | None:
    if first.place and second.place and first.place[0] == second.place[0] and not first.place[0].is_many:
        return second.place[1] - first.place[1]
    is_related = first.vn and second.vn and first.vn[:2] == second.vn[:2] and first.vn.width == 64
    return second.vn.delta - first.vn.delta if first.vn and second.vn and is_related else None


class _Cache:
    def __init__(self, unit: Unit, code: Builder, lookup: Lookup, base: RunTimeBase, at: Operand) -> None:
        self.unit, self.code, self.size, self.base, self.at = unit, code, lookup.size, base, at

    def write(self, stores: list[Operand], is_owned: bool) -> None:
        """Leave the element in its place."""
        code, at, outside, done = self.code, self.at, self.code.label(), self.code.label()
        address, table, offset, column = map(code.general, ("address", "table", "offset", "row"))
        with loads.guarded(code, self.base, outside):
            fetched, is_touched = code.label(), self._touched(stores)
            code.claim(RCX)
            code.put("cmp", code.general("span"), at + _SPAN)
            code.put("jne", stale := code.label())
            if not is_owned:
                code.tags.add("alone")
                code.macro("unless_alone", stale, "unobserved")
            code.put("mov", column, table)
            code.put("sub", column, at + _TABLE)
            code.put("js", stale)
            code.put("lea", RCX, column + self.size)
            code.put("or", RCX, is_touched)
            code.put("cmp", RCX, at + _LENGTH)
            code.put("jbe", fetched)
            code.place(stale)
            self._fetch(is_touched)
            code.put("mov", column.at(32), 0)
            code.place(fetched)
            code.put("and", column.at(32), self.unit.target.vector_bits // 8 - 1)  # a bound for the second scan
            self._copy(at + _WINDOW + column, min(self.size & -self.size, 8))
            code.put("mov", offset, address)
            code.put("sub", offset, at + _TABLE)
            code.put("sub", offset, column)
            code.put("mov", RCX.at(32), 1)
            code.put("mov", column.at(32), 0)
            code.put("cmp", offset, at + _OFFSET)
            code.put("cmove", RCX, column)
        code.put("jmp", done)
        code.place(outside)
        self._copy(table + 0, 1)
        code.place(done)

    def _touched(self, stores: list[Operand]) -> Operand:
        """A register that is all ones if this iteration may store into the matrix, or close to it, and else zero."""
        code, margin = self.code, self.unit.target.vector_bits // 8
        found, distance, length = map(code.general, ("touched", "row", "length"))
        code.put("mov", found.at(32), 0)
        for store in stores:
            size = store.width // 8
            code.put("lea", distance, store + (size + margin))
            code.put("sub", distance, code.general("table"))
            code.put("lea", length, code.general("span") + (size + 2 * margin))
            code.put("cmp", distance, length)
            code.put("sbb", distance, distance)
            code.put("or", found, distance)
        return found

    def _fetch(self, is_touched: Operand) -> None:
        """A window that an element sticks out of is widened to that."""
        code, at, (table, length, spare) = self.code, self.at, map(self.code.general, ("table", "length", "row"))
        code.put("mov", spare, code.general("stride"))
        code.put("or", spare, self.unit.target.vector_bits // 8)
        code.put("lea", length, spare + -1)
        code.put("not", spare)
        code.put("and", length, spare)  # a piece less one
        code.put("mov", spare.at(32), loads.BEYOND)
        code.put("test", code.general("offset"), length)  # if so, it is in no row, and its window may leave its page
        code.put("cmovnz", code.general("offset"), spare)
        code.put("mov", spare, table)
        code.put("not", spare)
        code.put("and", length, spare)
        code.put("mov", spare.at(32), self.size - 1)
        code.put("cmp", length, spare)
        code.put("cmovb", length, spare)
        code.put("mov", at + _MORE, length)
        code.put("add", length, 1)
        code.put("not", is_touched)
        code.put("and", is_touched, length)
        code.put("mov", at + _LENGTH, is_touched)
        code.put("mov", at + _TABLE, table)
        code.put("mov", at + _SPAN, code.general("span"))
        masks = self.unit.target.row_masks(self.unit, code, at + _MORE, at + _WINDOW)
        loads.by_rows(code, length, masks)
        code.put("mov", spare, code.general("address"))
        code.put("sub", spare, at + _TABLE)
        code.put("mov", length, 1 << 63)
        code.put("test", RCX, RCX)
        code.put("cmovnz", spare, length)
        code.put("mov", at + _OFFSET, spare)
        masks.end()

    def _copy(self, source: Operand, piece: int) -> None:
        spare = self.code.general("offset")
        for byte in range(0, self.size, piece):
            self.code.fetch(spare, (source + byte).at(8 * piece))
            self.code.put("mov", self.at + _ELEMENT + byte, spare.at(8 * piece))
