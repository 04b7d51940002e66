"""The flags that a function returns or hands on. The ABI has no such values, but hand-written code passes a carry."""

from functools import reduce
from operator import or_

from iced_x86 import Decoder, FlowControl

from vectbin.cfg.xrefs import Xrefs
from vectbin.ir import registers
from vectbin.ir.effects import describe
from vectbin.ir.function import Function
from vectbin.ir.instruction import MAX_LENGTH
from vectbin.support.graphs import walk

_LOOKAHEAD = 256


def returned_flags(xrefs: Xrefs, function: int) -> int:
    """Those that are read after a direct call of it, or of a function that jumps to it."""
    callees = walk([function], lambda to: (xrefs.start_before(jump) or 0 for jump in xrefs.jumps.get(to, ())))
    return reduce(or_, (_read_after(xrefs, call) for callee in callees for call in xrefs.calls.get(callee, ())), 0)


def handed_flags(xrefs: Xrefs, function: Function) -> int:
    """Those that a function of the file, which it calls or jumps to, reads on entry."""
    callees = {block.callee.address for block in function.blocks.values() if block.callee}
    return reduce(or_, (flags_on_entry(xrefs, callee) for callee in callees if callee), 0)


def flags_on_entry(xrefs: Xrefs, function: int) -> int:
    """Those that it reads before it sets them."""
    return _read_after(xrefs, function)


def _read_after(xrefs: Xrefs, call: int) -> int:
    """On the way on from an instruction, which may be a call."""
    read, kept, at = 0, registers.FLAGS, call
    for _ in range(_LOOKAHEAD):
        if not kept or not xrefs.is_code(at):
            break
        instruction = Decoder(64, xrefs.image.read(at, MAX_LENGTH), ip=at).decode()
        flow, at = instruction.flow_control, instruction.next_ip
        if flow == FlowControl.UNCONDITIONAL_BRANCH:
            at = instruction.near_branch_target
        elif flow in (FlowControl.NEXT, FlowControl.CONDITIONAL_BRANCH):
            read |= kept & registers.flag_locations(instruction.rflags_read)
            kept &= ~describe(instruction).flags_written
        elif instruction.ip != call or flow not in (FlowControl.CALL, FlowControl.INDIRECT_CALL):
            break
    return read
