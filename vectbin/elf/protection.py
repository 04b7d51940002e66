"""Find the file's own addresses that its code hands to `mprotect`. What lies there is not constant.

An address is followed in a straight line through the function that takes it, and through wrappers of the call.
"""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator

from iced_x86 import Decoder, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register, RegisterExt

from vectbin.elf.image import Image

_IMPORTS = ("mprotect", "pkey_mprotect")
_SYSTEM_CALL = re.compile(rb"\xb8\x0a\0\0\0.{0,32}?(?=\x0f\x05)", re.DOTALL)  # mov eax, 10, up to the syscall
_TRANSFER = re.compile(rb"(?=([\xe8\xe9]|\xff[\x15\x25])(....))", re.DOTALL)
_STUB_PREFIXES = (0, 1, 4, 5)  # a PLT entry may start with endbr64, and its jump with bnd
_WRAPPERS = 3
_ARGUMENTS = (Register.RDI, Register.RSI, Register.RDX, Register.RCX, Register.R8, Register.R9)
_IMMEDIATES = (OpKind.IMMEDIATE32, OpKind.IMMEDIATE32TO64, OpKind.IMMEDIATE64)
_READS = (OpAccess.READ, OpAccess.COND_READ, OpAccess.READ_WRITE, OpAccess.READ_COND_WRITE, OpAccess.COND_WRITE)
_FACTORY = InstructionInfoFactory()

_Origins = defaultdict[int | tuple[int, int], frozenset[int]]
"""For each register or stack slot, the addresses that it derives from. An argument counts as minus its register."""


def may_protect(image: Image) -> bool:
    if any(relocation.symbol in (*_IMPORTS, "syscall") for relocation in image.relocations.values()):
        return True
    return any(_SYSTEM_CALL.search(image.read(start, end - start)) for start, end in image.code_ranges)


def unprotected_addresses(image: Image) -> list[int]:
    slots = [slot for slot, relocation in image.relocations.items() if relocation.symbol in _IMPORTS]
    code = [(start, image.read(start, end - start)) for start, end in image.code_ranges]
    sites = [start + match.end() for start, data in code for match in _SYSTEM_CALL.finditer(data)]
    if not slots and not sites:
        return []
    users: dict[int, list[int]] = defaultdict(list)
    called = set()
    for start, data in code:
        for match in _TRANSFER.finditer(data):
            target = start + match.end(2) + int.from_bytes(match[2], "little", signed=True)
            users[target].append(start + match.start())
            called |= {target} if match[1] == b"\xe8" else set()
    direct = [site for slot in slots for site in users[slot]]
    sites += direct + [site for jump in direct for size in _STUB_PREFIXES for site in users[jump - size]]

    starts = sorted({*called, *(start for start, _ in code), *(x.address for x in image.symbols if x.is_function)})
    found, pending = set[int](), {(site, Register.RDI) for site in sites}
    for _ in range(1 + _WRAPPERS):
        passed = set()
        for site, register in pending:
            frame = image.frames.at(site)
            start = frame.start if frame else starts[bisect_right(starts, site) - 1]
            origins = _origins_at(image, start, site)[register]
            found |= {origin for origin in origins if origin >= 0}
            callers = [at for at in users[start] if not (frame and frame.start <= at < frame.end)]
            passed |= {(caller, -origin) for origin in origins if origin < 0 for caller in callers}
        pending = passed
    return sorted(address for address in found if image.starts_read_only(address, address + 1))


def _origins_at(image: Image, start: int, site: int) -> _Origins:
    held: _Origins = defaultdict(frozenset, {register: frozenset([-register]) for register in _ARGUMENTS})
    for instruction in Decoder(64, image.read(start, site - start), ip=start):
        if instruction.mnemonic == Mnemonic.CALL:
            # A function of the file may round its argument to a page. An import's result is taken to be its own.
            frame = image.frames.at(instruction.near_branch_target)
            rounds = frame and frame.start == instruction.near_branch_target
            result = held[Register.RDI] if rounds else frozenset()
            held |= dict.fromkeys(_ARGUMENTS, frozenset()) | {Register.RAX: result}
        elif instruction.op_count and (target := _place(instruction, 0)) is not None:
            accesses = _FACTORY.info(instruction)
            if accesses.op0_access != OpAccess.READ and instruction.mnemonic != Mnemonic.POP:
                read = [n for n in range(instruction.op_count) if accesses.op_access(n) in _READS]
                places = [_place(instruction, n) for n in read]
                places += [instruction.memory_base, instruction.memory_index] * (instruction.mnemonic == Mnemonic.LEA)
                inherited = (held[place] for place in places if place)
                held[target] = frozenset(_addresses(image, instruction)).union(*inherited)
    return held


def _place(instruction: Instruction, operand: int) -> int | tuple[int, int] | None:
    kind = instruction.op_kind(operand)
    if kind == OpKind.MEMORY and instruction.memory_base in (Register.RSP, Register.RBP):
        return instruction.memory_base, instruction.memory_displacement
    return RegisterExt.full_register(instruction.op_register(operand)) if kind == OpKind.REGISTER else None


def _addresses(image: Image, instruction: Instruction) -> Iterator[int]:
    """The address in the file that an instruction makes, or loads from a pointer's initial value."""
    address = None
    if instruction.is_ip_rel_memory_operand:
        address = instruction.ip_rel_memory_address
        if instruction.mnemonic != Mnemonic.LEA:
            slot, stored = image.relocations.get(address), int.from_bytes(image.read(address, 8), "little")
            address = slot.target if slot else stored if image.fixed_address else None
    elif image.fixed_address and instruction.mnemonic in (Mnemonic.MOV, Mnemonic.AND):
        address = instruction.immediate(1) if instruction.op1_kind in _IMMEDIATES else None
    if address is not None and image.segment_at(address):
        yield address
