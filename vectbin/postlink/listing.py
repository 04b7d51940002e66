"""A copy as it was assembled: its instructions, its blocks and what is live."""

from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache, reduce
from itertools import pairwise
from operator import or_

from iced_x86 import Decoder, RegisterExt

from vectbin.cfg.convention import is_system_v
from vectbin.cfg.recover import Program
from vectbin.cfg.returned_flags import handed_flags, returned_flags
from vectbin.cfg.xrefs import Xrefs
from vectbin.ir import registers
from vectbin.ir.function import Block, Ending, Function
from vectbin.ir.instruction import Flow, Operation
from vectbin.ir.liveness import live_before
from vectbin.ir.registers import vector_bits
from vectbin.postlink.rules.flags import AF, CF, OF, PF, SF, ZF

_ENDINGS = {Flow.CALL: Ending.CALL, Flow.RETURN: Ending.RETURN, Flow.INDIRECT_JUMP: Ending.INDIRECT_JUMP}
_NO_ARGUMENTS, _NO_RESULTS = range(8, 16), range(2, 16)
"""Among the SSE registers. A function that calls no other cannot pass on its arguments."""
_KEPT_BY_MS_ABI = range(6, 16)


def decode_range(program: Program, start: int, end: int) -> list[Operation]:
    operations = []
    while start < end:
        operations.append(program.operation(start))
        start = operations[-1].end
        assert operations[-1].raw
    return operations


@dataclass
class Listing:
    blocks: list[list[Operation]]
    live: dict[int, int]
    """Before each instruction. Unlike the analysis, this follows the jumps that are taken only if a proof fails."""
    sign_group: int
    """Which of the sign, parity and auxiliary flags the function or its callers read."""
    unspillable: int
    """Upper halves that may be wider than a VEX instruction can save."""
    sets_direction: bool

    @classmethod
    def of(
        cls, operations: list[Operation], pads: set[int], traps: set[int], xrefs: Xrefs, original: Function
    ) -> "Listing":
        """A handler may need any callee-saved register as it is before one of the `traps`."""
        known, old_address = {operation.address for operation in operations}, original.address
        leaders = {operations[0].address, *pads}
        leaders.update(at for op in operations if op.flow is not Flow.NEXT for at in (op.end, op.target) if at)
        leaders.update(at for op in operations if op.address in traps for at in (op.address, op.end))
        cuts = [n for n, operation in enumerate(operations) if operation.address in leaders]
        runs = [operations[start:end] for start, end in pairwise([*cuts, len(operations)])]
        blocks = {run[0].address: _block(run) for run in runs}
        for at in traps:  # as a jump to a block that needs everything
            blocks[at].landing_pad = operations[-1].end
        outside = {to for block in blocks.values() for to in block.edges} - known
        function = Function(operations[0].address, "", blocks | {to: Block(to, [], Ending.TAIL_CALL) for to in outside})

        kept, returned = xrefs.wide_state_kept_for(old_address), returned_flags(xrefs, old_address)
        touched = reduce(or_, (op.access.reads | op.access.writes & ~registers.UPPER_HALVES for op in operations))
        used = touched | kept | _sse_kept_for(xrefs, old_address)
        used |= 0 if is_system_v(xrefs.image, old_address) else sum(map(vector_bits, _KEPT_BY_MS_ABI))
        is_leaf = not outside and all(op.flow not in (Flow.CALL, Flow.INDIRECT_JUMP) for op in operations)
        # A direct caller may leave its own arguments in place across the call, without ever naming them.
        is_alone = is_leaf and not _callers(xrefs).get(xrefs.start_before(old_address) or 0)
        free = sum(bits for bits in map(vector_bits, _NO_RESULTS if is_alone else _NO_ARGUMENTS) if not bits & used)
        handed = handed_flags(xrefs, original)
        live = {at: locations & ~free for at, locations in live_before(function, kept, returned, handed).items()}
        read = reduce(or_, (op.instruction.rflags_read for op in operations))
        read |= PF * ((returned | handed) >> registers.SIGN & 1)
        named = (op.instruction.op_register(n) for op in operations for n in range(op.instruction.op_count))
        wide = registers.UPPER_HALVES if any(map(RegisterExt.is_zmm, named)) else kept & ~touched
        return cls(runs, live, SF | read & (PF | AF), wide, function.sets_direction)

    def flags_at(self, address: int) -> int:
        """The live ones, as iced numbers them."""
        live = self.live.get(address, 0)
        return sum(flags for n, flags in enumerate((CF, OF, ZF, self.sign_group)) if live >> registers.CARRY + n & 1)


def _block(run: list[Operation]) -> Block:
    last = run[-1]
    targets = (last.target,) if last.target and last.flow in (Flow.BRANCH, Flow.JUMP) else ()
    falls = (last.end,) if last.flow in (Flow.NEXT, Flow.BRANCH, Flow.CALL, Flow.SYSTEM_CALL) else ()
    ending = _ENDINGS.get(last.flow, Ending.LOCAL if targets or falls else Ending.TRAP)
    return Block(run[0].address, run, ending, (*targets, *falls))


def _sse_kept_for(xrefs: Xrefs, function: int) -> int:
    """The SSE registers that its direct callers name, and theirs. Compilers keep values in them across such calls."""
    callers = _callers(xrefs)
    seen, pending, kept = set[int](), [xrefs.start_before(function) or 0], 0
    while pending:
        for caller in callers.get(pending.pop(), set()) - seen:
            seen.add(caller)
            pending.append(caller)
            kept |= _sse_named_in(xrefs, caller)
    return kept


@lru_cache(maxsize=1)
def _callers(xrefs: Xrefs) -> dict[int, set[int]]:
    callers: dict[int, set[int]] = defaultdict(set)
    for target, sources in (*xrefs.calls.items(), *xrefs.jumps.items()):
        callee = xrefs.start_before(target) or 0
        starts = {xrefs.start_before(source) or 0 for source in sources}
        callers[callee] |= starts if target in xrefs.calls else starts - {callee}
    return callers


@lru_cache(maxsize=1 << 12)
def _sse_named_in(xrefs: Xrefs, start: int) -> int:
    position = bisect_right(xrefs.starts, start)
    limit = next((end for low, end in xrefs.image.code_ranges if low <= start < end), None)
    if limit is None:
        return registers.EVERYTHING
    end = min([limit, *xrefs.starts[position : position + 1]])
    named = {x.op_register(n) for x in Decoder(64, xrefs.image.read(start, end - start)) for n in range(x.op_count)}
    return reduce(or_, (vector_bits(RegisterExt.number(r)) for r in named if RegisterExt.is_vector_register(r)), 0)
