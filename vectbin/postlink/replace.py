"""The replacement for one instruction of a copy, still with virtual registers."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from iced_x86 import CpuidFeature, EncodingKind, MemorySizeExt, Mnemonic, OpKind

from vectbin.analysis.models.imports import BLOCK_MOVES
from vectbin.cfg.recover import Program
from vectbin.codegen.decode import decode
from vectbin.codegen.inst import Inst
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.ir import registers
from vectbin.ir.instruction import Flow, Operation
from vectbin.ir.registers import vector_bits
from vectbin.ir.x86 import STRING_COPIES, STRING_FILLS
from vectbin.options import Channels
from vectbin.postlink.code import Code, Encoding, Job
from vectbin.postlink.exposure import Exposure
from vectbin.postlink.listing import Listing
from vectbin.postlink.lower import keeping_flags, lower
from vectbin.postlink.rules import blocks
from vectbin.support.cpu import Target

_ALWAYS_WRITE = (Mnemonic.MOV, Mnemonic.MOVZX, Mnemonic.LEA, Mnemonic.ADD, Mnemonic.SUB, Mnemonic.XOR, Mnemonic.AND)


@dataclass
class Replacer:
    program: Program
    channels: Channels
    target: Target
    place: Callable[[int], str]
    """Names an address of `program` in the new assembly text."""

    def write(
        self, listing: Listing, block: Sequence[Operation], position: int, exposure: Exposure, crowded: bool
    ) -> tuple[Code, bool]:
        """The code, and whether the instruction itself follows it. Raises Refusal."""
        operation = block[position]
        instruction = operation.instruction
        line = decode(instruction, self.place)
        code = Code(self.channels, lower, label=f".Lin_{operation.address:x}")
        if operation.flow is not Flow.NEXT:
            blocks.before_import(code, self._import(exposure))
            return code, True
        if instruction.has_lock_prefix or (line.name == "xchg" and operation.access.memory):
            raise Refusal(Reason.ATOMIC)
        if "mask" in exposure.sights:
            raise Refusal(Reason.SECRET_MASK)
        if operation.semantics.divides and "doit" in exposure.steps:
            raise Refusal(Reason.DIVISION_REMAINS)
        job = _job(listing, block, position, line, exposure)._replace(crowded=crowded)
        if instruction.is_string_instruction:
            return code, _string(code, job, operation, listing)
        if any(operand.kind == "vector" for operand in line.operands):
            code.encoding = self._encoding(listing, operation, line)
            is_wide = (CpuidFeature.AVX2 in other.instruction.cpuid_features() for other in block)
            code.has_avx2 = self.target != "sse2" or code.encoding == "evex" or any(is_wide)
        elif self.target == "avx512":
            code.encoding = "evex"
        lower(code, job)
        return code, False

    def _import(self, exposure: Exposure) -> str:
        operation = exposure.operation
        callee = exposure.function.block_of[operation.address].callee
        callee = callee or (self.program.callee_at(operation.target) if operation.target else None)
        if callee is None or callee.name not in BLOCK_MOVES or operation.flow is Flow.BRANCH:
            raise Refusal(Reason.LIBRARY_STORES)
        return callee.name

    def _encoding(self, listing: Listing, operation: Operation, line: Inst) -> Encoding:
        encoding = operation.instruction.encoding
        if encoding != EncodingKind.LEGACY:
            return "evex" if encoding == EncodingKind.EVEX or self.target == "avx512" else "vex"
        # Unlike SSE's, the later encodings clear the upper part of what they write.
        written = line.operands[0]
        upper = vector_bits(written.number) & registers.UPPER_HALVES if written.kind == "vector" else 0
        return "evex" if self.target == "avx512" and not listing.live.get(operation.end, -1) & upper else "legacy"


def _job(listing: Listing, block: Sequence[Operation], position: int, line: Inst, exposure: Exposure) -> Job:
    operation = block[position]
    instruction, access = operation.instruction, operation.access
    flags, modified = listing.flags_at(operation.end), instruction.rflags_modified
    may_keep = access.flags_read & ~registers.flag_locations(instruction.rflags_read)
    wanted = flags & modified & ~(0 if may_keep else instruction.rflags_undefined)
    named = Counter(register.number for register in line.registers() if register.kind != "vector")
    lasting = listing.live.get(operation.end, -1) | access.writes | 1 << registers.RSP | 1 << registers.RBP
    lasting |= 1 << registers.RDX if line.name == "mulx" else 0
    spare = frozenset(n for n, count in named.items() if count == 1 and not lasting >> n & 1)
    steps, narrow = exposure.steps, _narrow(block[:position], line)
    return Job(line, wanted, flags & ~modified, "doit" in steps, exposure.sides, "silent-store" in steps, spare, narrow)


def _narrow(before: Sequence[Operation], line: Inst) -> frozenset[int]:
    """The register that a rotation turns, if the last instruction to write it cleared its upper half."""
    if line.name not in ("rol", "ror", "rorx") or line.operands[0].kind != "general":
        return frozenset()
    register = line.operands[0].number
    last = next((op.instruction for op in reversed(before) if op.access.writes >> register & 1), None)
    clears = last is not None and last.mnemonic in _ALWAYS_WRITE and last.op0_kind == OpKind.REGISTER
    is_it = clears and last is not None and last.op0_register == registers.general_register(register, 32)
    return frozenset([register] if is_it else ())


def _string(code: Code, job: Job, operation: Operation, listing: Listing) -> bool:
    instruction = operation.instruction
    copies, width = instruction.mnemonic in STRING_COPIES, 8 * MemorySizeExt.size(instruction.memory_size)
    is_plain = instruction.op0_kind == OpKind.MEMORY_ESRDI and not instruction.segment_prefix
    if not (copies or instruction.mnemonic in STRING_FILLS) or not is_plain or instruction.has_repne_prefix:
        raise Refusal(Reason.NO_REPLACEMENT, name=job.line.name)
    if listing.sets_direction:
        raise Refusal(Reason.BACKWARDS)
    if job.unlisted and instruction.has_rep_prefix:
        raise Refusal(Reason.UNLISTED_REPEAT, name=job.line.name)
    write = blocks.before_repeat if instruction.has_rep_prefix else blocks.element
    keeping_flags(code, job, partial(write, code, copies, width))
    return bool(instruction.has_rep_prefix)
