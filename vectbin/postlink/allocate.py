"""Give the replacements of one block real registers.

Dead registers come first. Then a general register is parked in a free vector register, where it stays until the
program next needs it. Only when there is none of those either does a register go to the stack, for one replacement.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from vectbin.codegen.inst import FIRST_VIRTUAL, RSP, Inst, Operand, general, memory, number
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.ir import registers
from vectbin.ir.instruction import Flow, Operation
from vectbin.ir.registers import vector_bits
from vectbin.postlink.code import Code
from vectbin.postlink.listing import Listing
from vectbin.postlink.rules import stores
from vectbin.support.cpu import Target

_GENERAL = (11, 10, 9, 8, 0, 1, 2, 6, 7, 3, 12, 13, 14, 15)
"""An unwinder may need the stack and frame pointers at any moment."""
_LOOKAHEAD = 64
_SPILL_WIDTHS = {"legacy": 128, "vex": 256, "evex": 512}


class Piece(NamedTuple):
    lines: list[Inst]
    lowered: int = 0
    """How far the stack pointer is below the program's while they run."""


class Allocator:
    def __init__(self, listing: Listing, block: Sequence[Operation], target: Target) -> None:
        self._listing, self._block, self._target = listing, block, target
        self._parked: dict[int, tuple[int, str]] = {}
        """For each general register, the vector register that has its value and the move that put it there."""
        self._dirty: dict[int, bool] = {}
        """The vector registers that were scratch, and whether instructions other than SSE's wrote them."""

    def is_crowded(self, position: int) -> bool:
        operation = self._block[position]
        return not self._at_hand(operation, operation.access.reads | operation.access.writes)

    def give_back(self, needed: int) -> list[Inst]:
        """Bring back the parked registers among these locations, or kept in them."""
        due = [n for n, (holder, _) in self._parked.items() if needed & (1 << n | vector_bits(holder, 2))]
        pairs = ((n, *self._parked.pop(n)) for n in due)
        return [Inst(move, (general(n), Operand("vector", 128, holder))) for n, holder, move in pairs]

    def passed(self, operation: Operation) -> None:
        self._dirty = {
            n: is_vex for n, is_vex in self._dirty.items() if not operation.access.writes & vector_bits(n, 2)
        }

    def finish(self) -> list[Inst]:
        """Leave every register as the program has it, and no secret in those that were scratch."""
        lines = self.give_back(registers.EVERYTHING)
        for n, is_vex in sorted(self._dirty.items()):
            name = "vpxord" if n >= 16 else "vpxor" if is_vex else "pxor"
            lines.append(Inst(name, (Operand("vector", 128, n),) * (2 + (name != "pxor"))))
        self._dirty.clear()
        return lines

    def place(self, position: int, code: Code) -> tuple[list[Inst], list[Piece]]:
        """The parking that comes first, and the replacement. Raises Refusal, and then has changed nothing."""
        state = dict(self._parked), dict(self._dirty)
        try:
            return self._place(position, code)
        except Refusal:
            self._parked, self._dirty = state
            raise

    def _place(self, position: int, code: Code) -> tuple[list[Inst], list[Piece]]:
        operation = self._block[position]
        reserved = operation.access.reads | operation.access.writes
        for register in (r for line in code.lines for r in line.registers() if r.number < FIRST_VIRTUAL):
            reserved |= register.locations
        colours, generals, vectors = _colour(code.lines)
        before = self.give_back(reserved)

        is_legacy, is_evex = code.encoding == "legacy", code.encoding == "evex"
        free = self._free_vectors(position, reserved, is_evex, 2 if is_legacy else 3) if vectors else []
        holders = {holder for holder, _ in self._parked.values()}
        wide = sorted(free, key=lambda n: n in holders)[:vectors]
        before += self.give_back(sum(map(vector_bits, wide)))
        self._dirty |= {n: self._dirty.get(n, False) or not is_legacy for n in wide}
        taken = reserved | sum(map(vector_bits, wide))
        spilled = self._vectors_to_spill(position, code, taken, vectors - len(wide))
        wide += [register.number for register in spilled]
        before += self.give_back(sum(map(vector_bits, wide)))

        generals = max(generals, bool(spilled) and code.channels.silent_stores)
        narrow = self._at_hand(operation, reserved)[:generals]
        victims = [n for n in _GENERAL if n not in narrow and not reserved >> n & 1]
        if len(narrow) + len(victims) < generals:
            raise Refusal(Reason.MANY_REGISTERS)
        if len(narrow) < generals:
            victims.sort(key=lambda n: -self._next_use(position, 1 << n))
        helper = narrow[:1]
        for victim in victims[: generals - len(narrow)]:
            narrow.append(victim)
            if parking := self._park(position, victim, taken):
                before.append(parking)
                helper = helper or [victim]
            else:
                spilled.insert(0, general(victim))

        def real(register: Operand) -> Operand:
            if register.number < FIRST_VIRTUAL:
                return register
            return register._replace(number=(wide if register.kind == "vector" else narrow)[colours[register.number]])

        lines = [line.changed(real) for line in code.lines]
        if not spilled:
            return before, [Piece(lines)]
        is_push = code.lines[-1].name == "push"
        if is_push and code.lines[-1] != lines[-1]:
            raise Refusal(Reason.PUSH_SPILL)
        saves, restores, lowered = self._spill(operation, code, spilled, helper)
        body = [_below(line, lowered) for line in lines[: len(lines) - is_push]]
        down, up = (Inst("lea", (RSP, memory(RSP, sign * lowered))) for sign in (-1, 1))
        return before, [Piece([down]), Piece([*saves, *body, *restores, up], lowered), Piece(lines[len(body) :])]

    def _at_hand(self, operation: Operation, reserved: int) -> list[int]:
        live = self._listing.live[operation.address]
        if operation.flow is not Flow.NEXT:  # a call of the C library, which takes nothing in these
            live &= ~registers.bits((registers.RAX, registers.R8, registers.R9, registers.R10, registers.R11))
        return [n for n in _GENERAL if not reserved >> n & 1 and (n in self._parked or not live >> n & 1)]

    def _next_use(self, position: int, locations: int) -> int:
        ahead = self._block[position + 1 : position + _LOOKAHEAD]
        return next((n for n, op in enumerate(ahead) if (op.access.reads | op.access.writes) & locations), _LOOKAHEAD)

    def _free_vectors(self, position: int, reserved: int, high: bool, parts: int) -> list[int]:
        busy = self._listing.live[self._block[position].address] | reserved
        return [n for n in (*range(16, 32 if high else 16), *range(15, -1, -1)) if not busy & vector_bits(n, parts)]

    def _park(self, position: int, victim: int, taken: int) -> Inst | None:
        taken |= sum(vector_bits(holder) for holder, _ in self._parked.values())
        free = self._free_vectors(position, taken, self._target == "avx512", 2)
        if not free:
            return None
        wanted = self._next_use(position, 1 << victim)
        holder = next((n for n in free if self._next_use(position, vector_bits(n, 2)) >= wanted), free[0])
        is_vex = holder >= 16 or (self._target != "sse2" and holder in self._free_vectors(position, taken, False, 3))
        self._parked[victim] = holder, "vmovq" if is_vex else "movq"
        self._dirty[holder] = self._dirty.get(holder, False) or is_vex
        return Inst(self._parked[victim][1], (Operand("vector", 128, holder), general(victim)))

    def _vectors_to_spill(self, position: int, code: Code, taken: int, count: int) -> list[Operand]:
        if code.encoding == "vex":
            taken |= self._listing.unspillable & self._listing.live[self._block[position].address]
        choices = [n for n in range(15, -1, -1) if not taken & vector_bits(n)] if count else []
        if len(choices) < count:
            raise Refusal(Reason.NO_VECTOR)
        return [Operand("vector", _SPILL_WIDTHS[code.encoding], n) for n in choices[:count]]

    def _spill(
        self, operation: Operation, code: Code, spilled: list[Operand], helper: list[int]
    ) -> tuple[list[Inst], list[Inst], int]:
        """`helper` holds a general register that is free already, if there is one."""
        saves, restores, size = replace(code, lines=[]), replace(code, lines=[]), 0
        for register in spilled:
            slot, start = memory(RSP, size, register.width), len(saves.lines)
            size += register.width // 8
            if code.channels.silent_stores and helper:
                (stores.blind if register.kind == "general" else stores.blind_low_part)(saves, slot, register)
                saves.lines[start:] = _with_scratch(saves.lines[start:], helper[0])
            elif code.channels.silent_stores:
                stores.blind_without_scratch(saves, slot, register, self._listing.flags_at(operation.address))
                helper = [register.number]
            if register.kind == "general":
                saves.put("mov", slot, register)
                restores.put("mov", register, slot)
            else:
                saves.vector("movdqu", slot, register)
                restores.vector("movdqu", register, slot)
        # Wiping would be a store over a secret, with no register left to blind it.
        for offset in () if code.channels.silent_stores else range(0, size, 8):
            restores.put("mov", memory(RSP, offset), number(0))
        return saves.lines, restores.lines, registers.RED_ZONE + size


def _with_scratch(lines: list[Inst], real: int) -> Iterator[Inst]:
    return (line.changed(lambda r: r._replace(number=real) if r.number >= FIRST_VIRTUAL else r) for line in lines)


def _below(line: Inst, lowered: int) -> Inst:
    if any(operand.kind == "general" and operand.number == RSP.number for operand in line.operands):
        raise Refusal(Reason.STACK_SPILL)
    moved = (x._replace(number=x.number + lowered) if x.base and x.base.at(64) == RSP else x for x in line.operands)
    return line._replace(operands=tuple(moved))


def _colour(lines: Sequence[Inst]) -> tuple[dict[int, int], int, int]:
    """For each virtual register, which of its bank it is; and how many general and vector registers that takes."""
    named = [{r.number: r.kind for r in line.registers() if r.number >= FIRST_VIRTUAL} for line in lines]
    last = {virtual: n for n, virtuals in enumerate(named) for virtual in virtuals}
    heads: dict[str, int] = {}
    for n, line in enumerate(lines):
        if line.name == ":":
            heads[line.operands[0].symbol] = n
        elif line.operands and (head := heads.get(line.operands[0].symbol)):
            # What a loop uses but did not make must last until its jump back.
            last |= {virtual: n for virtuals in named[:head] for virtual in virtuals if head <= last[virtual] < n}
    colours: dict[int, int] = {}
    holding: dict[str, list[int]] = {"general": [], "vector": []}
    for n, virtuals in enumerate(named):
        for virtual, kind in virtuals.items():
            if virtual not in colours:
                bank = holding[kind]
                colours[virtual] = colour = next((c for c, other in enumerate(bank) if last[other] < n), len(bank))
                bank[colour : colour + 1] = [virtual]
    return colours, len(holding["general"]), len(holding["vector"])
