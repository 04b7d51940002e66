"""Lead every way into a function to its copy."""

from bisect import bisect_right
from dataclasses import dataclass
from itertools import pairwise

from iced_x86 import Mnemonic

from vectbin.cfg.recover import Program
from vectbin.cfg.return_address import tie_to_place
from vectbin.cfg.runtimes import Runtimes
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.errors import InternalError
from vectbin.ir.encode import assembled
from vectbin.ir.function import Ending, Function
from vectbin.ir.instruction import Flow, Operation

_LONG_JUMP, _SHORT_JUMP = 5, 2
_PADDING = (Mnemonic.NOP, Mnemonic.INT3)


@dataclass(frozen=True)
class Trampoline:
    """With no `patch`, the function's symbols and relocations are redirected instead."""

    patch: int | None
    island: int | None = None
    """Padding that takes the long jump, if the entry has room only for a short one."""

    def patches(self, copy: int) -> dict[int, bytes]:
        if self.patch is None:
            return {}
        if self.island is None:
            return {self.patch: _jump(self.patch, copy, _LONG_JUMP)}
        return {
            self.patch: _jump(self.patch, self.island, _SHORT_JUMP),
            self.island: _jump(self.island, copy, _LONG_JUMP),
        }


class Trampolines:
    def __init__(self, program: Program) -> None:
        self.program, self.survey = program, program.xrefs
        self._runtimes = Runtimes(program.image.own)
        self._used: set[int] = set()
        self._frames = sorted((frame.start, frame.end) for frame in program.image.own.frames)

    def plan(self, function: Function) -> Trampoline:
        """Raises Refusal."""
        if objection := self._runtimes.objection(function.address):
            raise Refusal(Reason.RUNTIME, objection=objection)
        if tie := tie_to_place(self.program.operation, function):
            raise Refusal(Reason.TIED_TO_PLACE, tie=tie)
        first = self.program.operation(function.address)
        start = first.end if first.instruction.mnemonic == Mnemonic.ENDBR64 else first.address
        if self._can_overwrite(function, start, _LONG_JUMP):
            return Trampoline(self._claim(start, _LONG_JUMP))
        island = self._island_near(start + _SHORT_JUMP)
        if island is not None and self._can_overwrite(function, start, _SHORT_JUMP):
            return Trampoline(self._claim(start, _SHORT_JUMP), self._claim(island, _LONG_JUMP))
        named_in_code = first.address in self.survey.computed or self._entered_from_outside(function, first.address)
        if not (named_in_code or self._is_fallen_into(first.address) or self.program.image.fixed_address):
            return Trampoline(None)
        raise Refusal(Reason.NO_ROOM_AT_ENTRY)

    def _claim(self, start: int, size: int) -> int:
        self._used.update(range(start, start + size))
        return start

    def _can_overwrite(self, function: Function, start: int, size: int) -> bool:
        covered = range(start, start + size)
        if self._used.intersection(covered) or self.program.image.has_relocation(start, start + size):
            return False
        at = start
        while at < covered.stop:
            operation = self.program.operation(at)
            is_own = function.operation_at(at) is not None
            if not is_own and (operation.instruction.mnemonic not in _PADDING or at in self.survey.declared):
                return False
            at = operation.end
        if any(self._entered_from_outside(function, at) or at in self.survey.taken for at in covered[1:]):
            return False
        return not any(at in function.blocks for at in covered[1:]) or not self._old_body_can_run(function)

    def _entered_from_outside(self, function: Function, address: int) -> bool:
        foreign = (source for source in self.survey.jumps.get(address, ()) if function.operation_at(source) is None)
        inside = (
            address != function.address and address in self.survey.declared and self.program.is_function_start(address)
        )
        return inside or address in self.survey.calls or not all(map(self._is_data, foreign))

    def _is_data(self, address: int) -> bool:
        """Whether it lies behind a function, outside the unwind entries, where no code that is known leads."""
        program, start = self.program, self.survey.start_before(address)
        frame = None if start is None else program.image.frames.at(start)
        if frame is None or address < frame.end or program.function(frame.start).operation_at(address):
            return False
        if program.image.fixed_address:  # it may hold pointers to such code that the survey does not see
            return False
        gap = range(frame.end, self._next_start(address))
        sources = (source for at in gap for source in self.survey.jumps.get(at, ()))
        taken = (at for at in gap if at in self.survey.taken)
        leads_in = any(source not in gap for source in sources)
        return not leads_in and not any(program.function(at).operation_at(address) for at in taken)

    def _next_start(self, address: int) -> int:
        position = bisect_right(self.survey.starts, address)
        return self.survey.starts[position] if position < len(self.survey.starts) else address + 1

    def _is_fallen_into(self, address: int) -> bool:
        """A call at the very end of a function is taken not to return."""
        start = self.survey.start_before(address - 1)
        before = self._decode(start, address) if start is not None else []
        flows = [operation.flow for operation in before if operation.instruction.mnemonic != Mnemonic.NOP]
        return bool(flows) and flows[-1] in (Flow.NEXT, Flow.BRANCH, Flow.SYSTEM_CALL)

    def _old_body_can_run(self, function: Function) -> bool:
        if any(block.ending is Ending.INDIRECT_JUMP for block in function.blocks.values()):
            return True
        later = (operation.address for operation in function.operations() if operation.address != function.address)
        return any(self._entered_from_outside(function, at) or at in self.survey.taken for at in later)

    def _island_near(self, origin: int) -> int | None:
        """Padding between two functions, which nothing runs, within reach of a short jump that ends at `origin`."""
        for (start, end), (following, _) in pairwise(self._frames):
            if end + _LONG_JUMP <= following and end < origin + 128 and following > origin - 128 + _LONG_JUMP:
                padding = self._decode(end, following)
                unused = all(op.instruction.mnemonic in _PADDING and not self._is_named(op.address) for op in padding)
                if unused and self._decode(start, end)[-1].flow in (Flow.JUMP, Flow.INDIRECT_JUMP, Flow.RETURN):
                    for at in range(max(end, origin - 128), min(following - _LONG_JUMP, origin + 127) + 1):
                        if not self._used.intersection(range(at, at + _LONG_JUMP)) and self.survey.is_code(at):
                            return at
        return None

    def _is_named(self, address: int) -> bool:
        survey = self.survey
        return any(address in known for known in (survey.jumps, survey.calls, survey.taken, survey.declared))

    def _decode(self, start: int, end: int) -> list[Operation]:
        operations = [self.program.operation(start)]
        while operations[-1].raw and operations[-1].end < end:
            operations.append(self.program.operation(operations[-1].end))
        return operations


def _jump(at: int, target: int, size: int) -> bytes:
    code = assembled(f"jmp {target:#x}", at)
    if len(code) > size or Operation(at, code).target != target:
        raise InternalError(f"the jump from {at:#x} to {target:#x} was assembled wrongly")
    return code
