"""Tell a table in a code segment from hand-written code, when neither has a symbol or an unwind entry.

A table that passed for a function could get a jump written into it.
"""

from collections.abc import Iterator

from iced_x86 import Mnemonic

from vectbin.cfg.code_readers import is_read
from vectbin.cfg.xrefs import Xrefs
from vectbin.ir.function import Ending, Function
from vectbin.ir.instruction import MAX_LENGTH, Operation
from vectbin.ir.registers import RSP


def is_data(xrefs: Xrefs, function: Function) -> bool:
    """`function` is what comes of decoding from an address that the file holds as a value."""
    uses = (Operation(at, xrefs.image.read(at, MAX_LENGTH)).instruction for at in _uses(xrefs, function.address))
    return not _is_ordinary(function) or is_read(xrefs.image, function.address, uses)


def _uses(xrefs: Xrefs, address: int) -> Iterator[int]:
    yield from xrefs.takers.get(address, ())
    for slot, users in xrefs.slot_users.items() if address in xrefs.stored else ():
        if xrefs.image.relocations[slot].target == address:
            yield from (at for at, _ in users)


def _is_ordinary(function: Function) -> bool:
    if any(block.ending is Ending.UNDECODABLE for block in function.blocks.values()):
        return False
    # Two zero bytes are an instruction too.
    if any(op.instruction.is_privileged or op.raw == bytes(2) for op in function.operations()):
        return False
    # No function starts by popping its return address.
    first = function.blocks[function.address].operations
    on_stack = next((op.instruction for op in first if op.access.writes >> RSP & 1), None)
    return on_stack is None or on_stack.mnemonic != Mnemonic.POP
