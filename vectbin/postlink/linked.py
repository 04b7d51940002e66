"""A copy in the linked file, as a function to rewrite once more."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from operator import or_

from iced_x86 import RegisterExt

from vectbin.cfg.convention import is_system_v
from vectbin.cfg.recover import ENDINGS, Program, basic_blocks
from vectbin.cfg.returned_flags import handed_flags, returned_flags
from vectbin.cfg.xrefs import Xrefs
from vectbin.codegen.rewritten import Rewritten
from vectbin.ir import registers
from vectbin.ir.function import Block, Ending, Function
from vectbin.ir.instruction import Flow, Operation
from vectbin.ir.liveness import live_before
from vectbin.ir.registers import vector_bits
from vectbin.postlink.rules.flags import AF, CF, OF, PF, SF, ZF

_NO_ARGUMENTS, _NO_RESULTS = range(8, 16), range(2, 16)
"""Among the SSE registers. A function that calls no other cannot pass on its arguments."""
_KEPT_BY_MS_ABI = range(6, 16)
_OF_A_LEAF = (Ending.LOCAL, Ending.RETURN, Ending.TRAP)


@dataclass(kw_only=True)
class LinkedFunction(Rewritten):
    """No register is `free` throughout, so each replacement makes do with those that are dead where it stands."""

    sign_group: int
    """Which of the sign, parity and auxiliary flags the function or its callers read."""
    unspillable: int = 0
    """Upper halves that may be wider than a VEX instruction can save."""

    @classmethod
    def copied_from(cls, original: Function, xrefs: Xrefs, function: Function) -> "LinkedFunction":
        """The `original` and the `xrefs` are the input file's."""
        address, operations = original.address, list(function.operations())
        kept, returned = xrefs.wide_state_kept_for(address), returned_flags(xrefs, address)
        touched = reduce(or_, (op.access.reads | op.access.writes & ~registers.UPPER_HALVES for op in operations))
        used = touched | kept | xrefs.vectors_kept_for(address)
        used |= 0 if is_system_v(xrefs.image, address) else sum(map(vector_bits, _KEPT_BY_MS_ABI))
        is_leaf = all(block.ending in _OF_A_LEAF and not block.may_trap for block in function.blocks.values())
        # A direct caller may leave its own arguments in place across the call, without ever naming them.
        is_alone = is_leaf and not xrefs.has_caller(address)
        unused = sum(bits for bits in map(vector_bits, _NO_RESULTS if is_alone else _NO_ARGUMENTS) if not bits & used)
        handed = handed_flags(xrefs, original)
        live = {at: locations & ~unused for at, locations in live_before(function, kept, returned, handed).items()}
        read = reduce(or_, (op.instruction.rflags_read for op in operations))
        read |= PF * ((returned | handed) >> registers.SIGN & 1)
        named = (op.instruction.op_register(n) for op in operations for n in range(op.instruction.op_count))
        wide = registers.UPPER_HALVES if any(map(RegisterExt.is_zmm, named)) else kept & ~touched
        return cls(function, live, 0, sign_group=SF | read & (PF | AF), unspillable=wide)

    def flags_at(self, address: int) -> int:
        """The live ones, as iced numbers them."""
        live = self.live.get(address, 0)
        return sum(flags for n, flags in enumerate((CF, OF, ZF, self.sign_group)) if live >> registers.CARRY + n & 1)


def decode_span(decode: Callable[[int], Operation], span: range) -> Iterator[Operation]:
    at = span.start
    while at in span:
        yield (operation := decode(at))
        at = max(operation.end, at + 1)


def recover_copy(
    program: Program, span: range, pads: Iterable[int], handler: Callable[[Operation], int | None]
) -> Function:
    """All of its code: unlike the analysis, this follows the jumps that are taken only if a proof fails."""
    steps = {op.address: _step(op, span, handler(op)) for op in decode_span(program.operation, span)}
    unreached = steps.keys() - {to for step in steps.values() for to in step.edges}
    return Function(span.start, "", basic_blocks([span.start, *pads, *unreached], steps))


def _step(operation: Operation, span: range, handler: int | None) -> Block:
    """A jump out of the copy has no stand-in, so that it is laid out as it is."""
    targets = [operation.target or 0] * (operation.flow in (Flow.BRANCH, Flow.JUMP))
    ending = ENDINGS.get(operation.flow, Ending.LOCAL) if all(to in span for to in targets) else Ending.TAIL_CALL
    targets += [operation.end] * (operation.flow not in (Flow.JUMP, Flow.INDIRECT_JUMP, Flow.RETURN))
    successors = tuple(to for to in targets if to in span)
    return Block(operation.address, [operation], ending, successors, landing_pad=handler)
