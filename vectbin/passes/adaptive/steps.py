"""Write one of the program's instructions so that it changes nothing as a decoy."""

from collections.abc import Callable
from enum import Enum, auto

import iced_x86
from iced_x86 import MemorySizeExt, Mnemonic, OpKind, Register, RegisterExt

from vectbin.codegen import operands
from vectbin.codegen.inst import old_address
from vectbin.ir import registers
from vectbin.ir.effects import memory_operand
from vectbin.ir.encode import encode, with_address, with_register
from vectbin.ir.instruction import Operation
from vectbin.ir.registers import FLAGS, R8, R9, R10, R11, R12, R15, RAX, RBP, RCX, RDI, RDX, RSI, RSP
from vectbin.ir.registers import general_name as name
from vectbin.ir.semantics import signed
from vectbin.ir.x86 import BASELINE, STRING_COPIES, STRING_FILLS, features, mnemonic_of
from vectbin.passes.adaptive.cache import LOW, OF_ROUTINES, Cache, home
from vectbin.passes.adaptive.graph import Instruction
from vectbin.passes.adaptive.heights import in_frame, whole
from vectbin.passes.adaptive.liveness import reads_of

SCRATCH = 128
"""Its offset in the state."""
_SILENT = ("nop", "endbr", "prefetch", "pause", "lfence")
_ORDINARY = BASELINE.union(features("SSE3 SSSE3 SSE4_1 SSE4_2 POPCNT LZCNT BMI1 BMI2 ADX MOVBE AES PCLMULQDQ SHA"))
_NEVER_DECOYS = ("ldmxcsr", "stmxcsr", "maskmov", "movnt", "xlat", "clflush", "fx", "wait", "emms")
_BIT_TESTS = (Mnemonic.BT, Mnemonic.BTS, Mnemonic.BTR, Mnemonic.BTC)
_REPEATED = {1: 0x0101010101010101, 2: 0x0001000100010001, 4: 0x100000001, 8: 1}


class Place(Enum):
    """Where a memory operand is."""

    NONE = auto()
    FRAME = auto()
    FIXED = auto()
    """It is only read, at one address of the file or of the thread."""
    LEARNED = auto()
    UNSUPPORTED = auto()


def place_of(step: Instruction, frame: int) -> Place:
    instruction, uses = step.operation.instruction, step.operation.access.memory
    if memory_operand(instruction) is None or not uses:
        return Place.NONE
    base, index = instruction.memory_base, instruction.memory_index
    stores = uses[0].writes and instruction.mnemonic not in (Mnemonic.PUSH, Mnemonic.CALL)
    if not stores and not index and (not base or instruction.is_ip_rel_memory_operand):
        return Place.FIXED
    is_flat = instruction.memory_segment not in (Register.FS, Register.GS)
    is_wide = all(x in (Register.NONE, Register.RIP) or RegisterExt.is_gpr64(x) for x in (base, index))
    if not is_flat or not is_wide or MemorySizeExt.size(instruction.memory_size) not in (1, 2, 4, 8, 16):
        return Place.UNSUPPORTED
    at = in_frame(instruction, step.known)
    return Place.FRAME if at is not None and not index and at >= -frame else Place.LEARNED


def synchronises(operation: Operation) -> bool:
    instruction = operation.instruction
    swaps = instruction.mnemonic == Mnemonic.XCHG and bool(operation.access.memory)
    return swaps or instruction.has_lock_prefix or instruction.mnemonic in (Mnemonic.MFENCE, Mnemonic.SFENCE)


def is_block(operation: Operation) -> bool:
    instruction = operation.instruction
    is_flat = instruction.op0_kind == OpKind.MEMORY_ESRDI and not instruction.has_segment_prefix
    return bool(
        is_flat and instruction.mnemonic in (*STRING_COPIES, *STRING_FILLS) and not instruction.has_repne_prefix
    )


def can_be_decoy(step: Instruction, frame: int) -> bool:
    operation, instruction = step.operation, step.operation.instruction
    access = operation.access
    if is_block(operation) or mnemonic_of(instruction).startswith(_SILENT):
        return True
    has_memory = memory_operand(instruction) is not None and bool(access.memory)
    return not (
        synchronises(operation)
        or instruction.is_string_instruction
        or instruction.is_privileged
        or not _ORDINARY.issuperset(instruction.cpuid_features())
        or mnemonic_of(instruction).startswith(_NEVER_DECOYS)
        or operation.semantics.raises
        or (access.reads | access.writes) >> registers.X87 & 1
        or place_of(step, frame) is Place.UNSUPPORTED
        or (operation.semantics.divides and _divisor_width(instruction) < 32)
        or (has_memory and instruction.mnemonic in _BIT_TESTS and instruction.op1_kind == OpKind.REGISTER)
        or (has_memory and instruction.mnemonic in (Mnemonic.XADD, Mnemonic.CMPXCHG))
    )


def _takes_register(operation: Operation) -> bool:
    """In place of its memory operand, and of the same size."""
    stand_in = operands.general_stand_in(operation)
    return stand_in is not None and stand_in == stand_in.at(8 * operation.access.memory[0].size)


def _divisor_width(instruction: iced_x86.Instruction) -> int:
    is_register = instruction.op0_kind == OpKind.REGISTER
    size = RegisterExt.size(instruction.op0_register) if is_register else MemorySizeExt.size(instruction.memory_size)
    return int(8 * size)


class Steps:
    def __init__(self, cache: Cache, frame: int, slot: Callable[[], int]) -> None:
        """The stack pointer is `frame` bytes below the return address. `slot` makes room in the node for an access."""
        self._cache, self._frame, self._slot, self._put = cache, frame, slot, cache.put

    def write(self, step: Instruction, live_after: int) -> None:
        operation, instruction = step.operation, step.operation.instruction
        self._step, self._after = step, live_after
        if mnemonic_of(instruction).startswith(_SILENT):
            return
        if operation.access.writes >> RSP & 1:
            self._stack()
        elif not can_be_decoy(step, self._frame):
            self._on_real_path()
        elif is_block(operation):
            self._string()
        elif operation.semantics.divides:
            self._divide()
        else:
            self._plain()

    def value(self, step: Instruction) -> int:
        """The first operand, in a spare register."""
        self._step, cache, instruction = step, self._cache, step.operation.instruction
        if instruction.op0_kind == OpKind.MEMORY:
            return self._load(0, MemorySizeExt.size(instruction.memory_size))
        spare = cache.spare()
        if instruction.op0_kind != OpKind.REGISTER:
            self._put(f"mov {name(spare)}, {signed(instruction.immediate(0), 64)}")
        elif (location := registers.fields(instruction.op0_register)[0].location) == RSP:
            self._put(f"lea {name(spare)}, [{self._in_frame(step.known[RSP])}]")
        else:
            self._put(f"mov {name(spare)}, {name(cache.host(location))}")
        return spare

    def touch(self, base: int, offset: int) -> None:
        """Make a page known on which the real path is sure to store."""
        self._sweep("touch1", f"{name(self._cache.host(base))} + {offset}")

    def repeat_pattern(self, size: int) -> None:
        """Fill rsi with its low bytes."""
        self._put({1: "movzx esi, sil", 2: "movzx esi, si", 4: "mov esi, esi", 8: ""}[size])
        self._put(f"mov rax, {_REPEATED[size]:#x}\nimul rsi, rax")

    def routine(self, routine: str) -> None:
        self._put(f"lea r10, [r14 + {self._slot()}]\ncall adaptive_{routine}")

    def _in_frame(self, offset: int) -> str:
        return f"rsp + {self._frame + offset}"

    def _stack(self) -> None:
        """The clone's own stack pointer stays where it is."""
        cache, known, instruction = self._cache, self._step.known, self._step.operation.instruction
        if instruction.mnemonic == Mnemonic.PUSH:
            cache.store(self._in_frame(known[RSP] - 8), self.value(self._step), 8)
        elif instruction.mnemonic in (Mnemonic.POP, Mnemonic.LEAVE):
            is_pop = instruction.mnemonic == Mnemonic.POP
            target, at = (whole(instruction.op0_register) or RAX, known[RSP]) if is_pop else (RBP, known[RBP])
            self._put(f"mov {name(cache.host(target, is_read=False))}, [{self._in_frame(at)}]")
            cache.wrote(1 << target, self._after)

    def _plain(self) -> None:
        cache, operation = self._cache, self._step.operation
        place, instruction = place_of(self._step, self._frame), operation.instruction
        use = operation.access.memory[0] if operation.access.memory else None
        if use is None or place in (Place.NONE, Place.FIXED) or (place is Place.FRAME and not use.writes):
            self._run(self._renamed(instruction))
        elif _takes_register(operation) and not operands.has_high_byte(operation):
            if use.reads:
                value = self._load(0, use.size)
            elif place is Place.LEARNED:
                cache.take(value := R11)
            else:
                value = cache.spare()
            renamed = self._renamed(instruction, with_memory=False)
            self._run(with_register(renamed, registers.general_register(value, 8 * use.size)))
            if use.writes:
                self._store(0, use.size, value)
        else:
            self._through_scratch(use.size, use.reads, use.writes, place)

    def _through_scratch(self, size: int, reads: bool, writes: bool, place: Place) -> None:
        cache, operation, width = self._cache, self._step.operation, min(size, 8)
        for offset in range(0, size * reads, 8):
            self._put(f"mov [r15 + {SCRATCH + offset}], {name(value := self._load(offset, width))}")
            cache.unlock(value)
        renamed, base = self._renamed(operation.instruction, with_memory=False), R15
        if operands.has_high_byte(operation):
            self._put(f"mov {name(base := cache.spare(LOW))}, r15")
        self._run(with_address(renamed, base, SCRATCH))
        for offset in range(0, size * writes, 8):
            cache.take(value := R11 if place is Place.LEARNED else cache.spare())
            self._put(f"mov {name(value, 8 * width)}, [r15 + {SCRATCH + offset}]")
            self._store(offset, width, value)

    def _run(self, instruction: iced_x86.Instruction) -> None:
        cache, access = self._cache, self._step.operation.access
        if (access.reads | access.writes) & FLAGS:
            cache.need_flags()
        self._put(".byte " + ",".join(map(str, encode(instruction))))
        cache.wrote(access.writes, self._after)

    def _on_real_path(self) -> None:
        """The branch around it shows whether this is a decoy."""
        cache, operation = self._cache, self._step.operation
        renamed = self._renamed(operation.instruction)
        cache.test_predicate()
        self._put("jnz 1f")
        self._run(renamed)
        self._put("call adaptive_give_up\n1:" if synchronises(operation) else "1:")

    def _divide(self) -> None:
        cache, instruction = self._cache, self._step.operation.instruction
        value = self.value(self._step)
        cache.take(*OF_ROUTINES)
        self._put(f"mov r11, {name(value)}")
        cache.host(RAX), cache.host(RDX)
        cache.free_flags()
        self._put(f"call adaptive_{mnemonic_of(instruction)}{_divisor_width(instruction)}")
        cache.wrote(self._step.operation.access.writes, self._after)

    def _string(self) -> None:
        cache, instruction = self._cache, self._step.operation.instruction
        size, copies = MemorySizeExt.size(instruction.memory_size), instruction.mnemonic in STRING_COPIES
        count = f"mov rdx, {home(RCX)}\nimul rdx, rdx, {size}" if instruction.has_rep_prefix else f"mov edx, {size}"
        cache.flush(self._after | reads_of(self._step))
        cache.free_flags()
        self._put(f"{count}\nmov rdi, {home(RDI)}\nmov rsi, {home(RSI if copies else RAX)}")
        if not copies:
            self.repeat_pattern(size)
        self.routine("copy_string" if copies else "fill")
        self._put(count)
        cache.take(RDX)
        for pointer in (RDI, RSI)[: 1 + copies]:
            self._put(f"add {name(cache.host(pointer))}, rdx")
        if instruction.has_rep_prefix:
            self._put(f"mov {name(cache.host(RCX, is_read=False))}, 0")
        cache.wrote(self._step.operation.access.writes & ~FLAGS, self._after)

    def _load(self, offset: int, size: int) -> int:
        """Part of the memory operand, in a spare register."""
        if place_of(self._step, self._frame) is Place.LEARNED:
            self._sweep(f"load{size}", self._address(offset + size - 1))
            return R11
        spare, instruction = self._cache.spare(), self._step.operation.instruction
        segment = {Register.FS: "fs:", Register.GS: "gs:"}.get(instruction.memory_segment, "")
        load = {1: "movzx {}, byte", 2: "movzx {}, word", 4: "mov {}, dword", 8: "mov {}, qword"}[size]
        self._put(f"{load.format(name(spare, max(32, 8 * size)))} ptr {segment}[{self._address(offset)}]")
        return spare

    def _store(self, offset: int, size: int, value: int) -> None:
        if place_of(self._step, self._frame) is Place.LEARNED:
            self._sweep(f"store{size}", self._address(offset + size - 1))
        else:
            self._cache.store(self._address(offset), value, size)
        self._cache.unlock(value)

    def _sweep(self, routine: str, address: str) -> None:
        cache = self._cache
        cache.take(*OF_ROUTINES)
        cache.free_flags()
        self._put(f"lea r12, [{address}]")
        self.routine(routine)
        cache.unlock(R8, R9, R10, R12)

    def _address(self, more: int) -> str:
        instruction, cache = self._step.operation.instruction, self._cache
        if instruction.is_ip_rel_memory_operand:
            return f"rip + {old_address(instruction.ip_rel_memory_address + more)}"
        base, index, at = whole(instruction.memory_base), whole(instruction.memory_index), self._base_in_frame()
        if index is not None and index < R8:
            cache.host(index)  # first, since the base may be kept in that register until then
        terms = ["rsp"] if at is not None else [] if base is None else [name(cache.host(base))]
        terms += [] if index is None else [f"{instruction.memory_index_scale} * {name(cache.host(index))}"]
        return " + ".join([*terms, str(more + (signed(instruction.memory_displacement, 64) if at is None else at))])

    def _base_in_frame(self) -> int | None:
        """The memory operand's displacement from the clone's stack pointer."""
        at = in_frame(self._step.operation.instruction, self._step.known)
        return None if at is None else self._frame + at

    def _renamed(self, instruction: iced_x86.Instruction, with_memory: bool = True) -> iced_x86.Instruction:
        """With all its registers loaded. Without memory, that operand is for the caller to replace."""
        cache, operation, changed = self._cache, self._step.operation, instruction.copy()
        reads = reads_of(self._step) if with_memory else operands.data_registers(operation)
        named = (reads | operation.access.writes) & ~(1 << RSP)
        hosts = {
            at: cache.host(at, bool(reads_of(self._step) >> at & 1)) for at in registers.GENERAL if named >> at & 1
        }
        for number in range(16 if named >> registers.vector_parts(0)[0] else 0):
            if named & (parts := registers.vector_bits(number)):
                cache.vector(number, bool(reads & parts))

        def moved(register: int) -> int:
            if not RegisterExt.is_gpr(register) or (field := registers.fields(register)[0]).offset:
                return register
            if field.location == RSP and RSP not in hosts:
                hosts[RSP] = cache.spare()
                self._put(f"lea {name(hosts[RSP])}, [{self._in_frame(self._step.known[RSP])}]")
            return registers.general_register(hosts[field.location], field.width)

        for number in range(instruction.op_count):
            if instruction.op_kind(number) == OpKind.REGISTER:
                changed.set_op_register(number, moved(instruction.op_register(number)))
        if not with_memory or memory_operand(instruction) is None:
            return changed
        if instruction.is_ip_rel_memory_operand:
            spare = cache.spare(LOW) if operands.has_high_byte(operation) else cache.spare()
            self._put(f"lea {name(spare)}, [{self._address(0)}]")
            return with_address(changed, spare, 0)
        changed.memory_index = moved(instruction.memory_index)
        if (at := self._base_in_frame()) is None:
            changed.memory_base = moved(instruction.memory_base)
        else:
            changed.memory_base, changed.memory_displacement, changed.memory_displ_size = Register.RSP, at % 2**64, 1
        return changed
