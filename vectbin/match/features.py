"""What one instruction says about its source, leaving out what depends on the build: addresses and registers."""

from collections.abc import Iterator

from iced_x86 import MemorySizeExt, Mnemonic, Register

from vectbin.elf.image import Image
from vectbin.ir.instruction import Flow, Operation
from vectbin.ir.x86 import IMMEDIATES, mnemonic_of

_ALIKE = {
    "sum": "add sub inc dec lea neg",
    "test": "cmp test",
    "shift": "shl shr sar sal shlx shrx sarx",
    "rotate": "rol ror rorx",
    "product": "mul imul mulx",
    "quotient": "div idiv",
}
_CLASSES = {name: alike for alike, names in _ALIKE.items() for name in names.split()}
_STACK = (Register.RSP, Register.RBP)
_SAMPLE = 16
"""The bytes of a constant that stand for it."""


def action(operation: Operation) -> str | None:
    """What kind of work it does. None for one that only moves values or control."""
    name = mnemonic_of(operation.instruction)
    if operation.flow is not Flow.NEXT or name.startswith(("mov", "vmov", "nop", "push", "pop", "endbr", "cdq")):
        return None
    return _CLASSES.get(name, name)


def form(operation: Operation) -> str:
    """The instruction without its registers and addresses."""
    instruction = operation.instruction
    kinds = (instruction.op_kind(n) for n in range(instruction.op_count))
    return f"{mnemonic_of(instruction)} {[kind if kind not in IMMEDIATES else 'i' for kind in kinds]}"


def width(operation: Operation) -> int:
    return int(MemorySizeExt.size(operation.instruction.memory_size)) if operation.access.memory else 0


def stack_slot(operation: Operation, framed: bool) -> tuple[int, int] | None:
    """The variable that it names. `framed` says whether rbp is the frame pointer."""
    instruction = operation.instruction
    if instruction.memory_base in _STACK[: 1 + framed] and not instruction.memory_index:
        return instruction.memory_base, instruction.memory_displacement
    return None


def numbers(operation: Operation, image: Image, framed: bool) -> Iterator[str]:
    """Its constants and the offsets of its fields."""
    instruction = operation.instruction
    if operation.flow is not Flow.NEXT or Register.RSP in (instruction.op0_register, instruction.memory_base):
        return
    found = [n & 0xFFFFFFFF for n in _immediates(operation)]
    is_field = instruction.memory_base and not instruction.is_ip_rel_memory_operand
    if is_field and instruction.mnemonic != Mnemonic.NOP and not (framed and instruction.memory_base == Register.RBP):
        found.append(instruction.memory_displacement & 0xFFFFFFFF)
    yield from (hex(n) for n in found if 1 < n < 0xFFFFFFFF and not (image.fixed_address and image.segment_at(n)))


def data(operation: Operation, image: Image) -> Iterator[str]:
    """The contents of the constants that it names, and the symbols behind its slots."""
    instruction = operation.instruction
    addresses = [instruction.ip_rel_memory_address] if instruction.is_ip_rel_memory_operand else []
    if image.fixed_address and operation.flow is Flow.NEXT:
        addresses += [*_immediates(operation), instruction.memory_displacement]
    for address in addresses:
        slot, segment = image.relocations.get(address), image.segment_at(address)
        if slot is not None and slot.symbol:
            yield slot.symbol
        elif slot is None and segment and not image.in_code(address):
            sample = image.read(address, _SAMPLE)
            text = sample.partition(b"\0")[0]
            if any(sample):  # what follows a short string is another one, in the linker's order
                yield (text if len(text) > 1 and text.isascii() and text.decode().isprintable() else sample).hex()


def _immediates(operation: Operation) -> list[int]:
    instruction = operation.instruction
    return [instruction.immediate(n) for n in range(instruction.op_count) if instruction.op_kind(n) in IMMEDIATES]
