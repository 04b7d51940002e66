"""Give each exposed instruction of a linked copy its replacement, as a stub."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from iced_x86 import CpuidFeature, EncodingKind, MemorySizeExt, Mnemonic, OpKind

from vectbin.analysis.models.imports import BLOCK_MOVES
from vectbin.cfg.recover import Program
from vectbin.codegen.decode import decode
from vectbin.codegen.inst import RSP, Inst
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.regalloc import borrow_order, needs_stack
from vectbin.codegen.stub import Stub
from vectbin.ir import registers
from vectbin.ir.function import Block, Function
from vectbin.ir.instruction import Flow, Operation
from vectbin.ir.registers import vector_bits
from vectbin.ir.x86 import STRING_COPIES, STRING_FILLS
from vectbin.options import Channels
from vectbin.passes.unit import Target
from vectbin.postlink.builder import LoweringJob, RuleBuilder
from vectbin.postlink.exposure import Exposure
from vectbin.postlink.linked import LinkedFunction
from vectbin.postlink.lower import keeping_flags, lower
from vectbin.postlink.rules import blocks, stores

_ALWAYS_WRITE = (Mnemonic.MOV, Mnemonic.MOVZX, Mnemonic.LEA, Mnemonic.ADD, Mnemonic.SUB, Mnemonic.XOR, Mnemonic.AND)
_UNUSED_BY_LIBC = registers.bits((registers.RAX, registers.R8, registers.R9, registers.R10, registers.R11))
"""Its block functions take nothing in these."""
_VECTOR_BITS = {"legacy": 128, "vex": 256, "evex": 512}
_VECTORS = {
    bits: sum(vector_bits(number, parts) for number in range(count))
    for bits, count, parts in ((128, 16, 2), (256, 16, 3), (512, 32, 3))
}
"""The locations that a CPU with registers of each width has."""


@dataclass
class Replacer:
    program: Program
    linked: LinkedFunction
    channels: Channels
    target: Target
    place: Callable[[Operation, int], str]
    """Names the address that an instruction of `program` takes, in the new assembly text."""

    def run(self, exposures: Mapping[int, Exposure]) -> dict[int, Refusal]:
        """Returns the sites that stay as they are."""
        refusals = {}
        for block in self.linked.function.blocks.values():
            for position, operation in enumerate(block.operations):
                if (exposure := exposures.get(operation.address)) and exposure.open:
                    try:
                        self.replace(block, position, exposure)
                    except Refusal as refusal:
                        refusals[operation.address] = refusal
        return refusals

    def replace(self, block: Block, position: int, exposure: Exposure) -> None:
        """A call or a repeated instruction stays, after a stub that does its work. Raises Refusal."""
        operation, linked = block.operations[position], self.linked
        instruction, live = operation.instruction, linked.live[operation.address]
        if block.may_trap:
            raise Refusal(Reason.HANDLER_OF_REPLACED)
        if operation.flow is not Flow.NEXT:
            code = RuleBuilder(self.channels, lower)
            blocks.before_import(code, self._import(exposure))
            linked.before[operation.address] = [self._stub(code, operation, live & ~_UNUSED_BY_LIBC)]
            return
        inst = decode(instruction, partial(self.place, operation))
        if instruction.has_lock_prefix or (inst.name == "xchg" and operation.access.memory):
            raise Refusal(Reason.ATOMIC)
        if "mask" in exposure.sights:
            raise Refusal(Reason.SECRET_MASK)
        if operation.semantics.divides and "doit" in exposure.steps:
            raise Refusal(Reason.DIVISION_REMAINS)
        job, code = _job(linked, block.operations, position, inst, exposure), self._builder(block, operation, inst)
        if instruction.is_string_instruction:
            _string(code, job, operation, linked.function)
        else:
            code.lower(job)
        if operation.is_repeat:
            linked.before[operation.address] = [self._stub(code, operation, live)]
        else:
            linked.instead[operation.address] = self._stub(code, operation, live)

    def _stub(self, code: RuleBuilder, operation: Operation, live: int) -> Stub:
        """Raises Refusal if it could not be given registers."""
        bits, touched = _VECTOR_BITS[code.encoding], operation.access.reads | operation.access.writes
        stub = code.stub(live | touched, touched)
        spare = stub.dead & _VECTORS[max(bits, self.target.vector_bits)]
        unspillable = self.linked.unspillable & live if code.encoding == "vex" else 0
        stub = replace(stub, reserved=stub.reserved | unspillable, spare=spare, vector_bits=bits)
        if self.channels.silent_stores:
            builder = partial(RuleBuilder, self.channels, lower, code.encoding)
            stub = replace(stub, blind=partial(stores.blind_spill, builder, self.linked.flags_at(operation.address)))
        *body, last = stub.insts
        if last.name == "push" and not any(register.is_virtual for register in last.registers()):
            stub = replace(stub, insts=body, last=[last])
        if needs_stack(stub):
            if any(inst.name == "push" for inst in stub.insts):
                raise Refusal(Reason.PUSH_SPILL)
            if any(operand.at(64) == RSP for inst in stub.insts for operand in inst.operands):
                raise Refusal(Reason.STACK_SPILL)
        return stub

    def _import(self, exposure: Exposure) -> str:
        operation = exposure.operation
        callee = exposure.function.block_of[operation.address].callee
        callee = callee or (self.program.callee_at(operation.target) if operation.target else None)
        if callee is None or callee.name not in BLOCK_MOVES or operation.flow is Flow.BRANCH:
            raise Refusal(Reason.LIBRARY_STORES)
        return callee.name

    def _builder(self, block: Block, operation: Operation, inst: Inst) -> RuleBuilder:
        """It may use what the target has, and what the program's own instructions show the CPU to have."""
        encoding, has_avx512 = operation.instruction.encoding, self.target.vector_bits == 512
        if encoding == EncodingKind.LEGACY or not any(operand.kind == "vector" for operand in inst.operands):
            # Unlike SSE's, the later encodings clear the upper part of what they write.
            written = [vector_bits(operand.number) for operand in inst.operands[:1] if operand.kind == "vector"]
            keeps_upper = self.linked.live.get(operation.end, -1) & sum(written) & registers.UPPER_HALVES
            return RuleBuilder(self.channels, lower, "evex" if has_avx512 and not keeps_upper else "legacy")
        if encoding == EncodingKind.EVEX or has_avx512:
            return RuleBuilder(self.channels, lower, "evex", has_avx2=True)
        shown = (CpuidFeature.AVX2 in other.instruction.cpuid_features() for other in block.operations)
        return RuleBuilder(self.channels, lower, "vex", CpuidFeature.AVX2 in self.target.features or any(shown))


def _job(
    linked: LinkedFunction, block: Sequence[Operation], position: int, inst: Inst, exposure: Exposure
) -> LoweringJob:
    operation = block[position]
    instruction, access = operation.instruction, operation.access
    flags, modified = linked.flags_at(operation.end), instruction.rflags_modified
    may_keep = access.flags_read & ~registers.flag_locations(instruction.rflags_read)
    wanted = flags & modified & ~(0 if may_keep else instruction.rflags_undefined)
    named = Counter(register.number for register in inst.registers() if register.kind != "vector")
    lasting = linked.live.get(operation.end, -1) | access.writes | 1 << registers.RSP | 1 << registers.RBP
    lasting |= 1 << registers.RDX if inst.name == "mulx" else 0
    spare = frozenset(n for n, count in named.items() if count == 1 and not lasting >> n & 1)
    narrow = _narrow(block[:position], inst)
    crowded = not borrow_order(~(linked.live[operation.address] | access.writes), registers.EVERYTHING)
    unlisted, silent = "doit" in exposure.steps, "silent-store" in exposure.steps
    return LoweringJob(inst, wanted, flags & ~modified, unlisted, exposure.sides, silent, spare, narrow, crowded)


def _narrow(before: Sequence[Operation], inst: Inst) -> frozenset[int]:
    """The register that a rotation turns, if the last instruction to write it cleared its upper half."""
    if inst.name not in ("rol", "ror", "rorx") or inst.operands[0].kind != "general":
        return frozenset()
    register = inst.operands[0].number
    last = next((op.instruction for op in reversed(before) if op.access.writes >> register & 1), None)
    clears = last is not None and last.mnemonic in _ALWAYS_WRITE and last.op0_kind == OpKind.REGISTER
    is_it = clears and last is not None and last.op0_register == registers.general_register(register, 32)
    return frozenset([register] if is_it else ())


def _string(code: RuleBuilder, job: LoweringJob, operation: Operation, function: Function) -> None:
    instruction = operation.instruction
    copies, width = instruction.mnemonic in STRING_COPIES, 8 * MemorySizeExt.size(instruction.memory_size)
    is_plain = instruction.op0_kind == OpKind.MEMORY_ESRDI and not instruction.segment_prefix
    if not (copies or instruction.mnemonic in STRING_FILLS) or not is_plain or instruction.has_repne_prefix:
        raise Refusal(Reason.NO_REPLACEMENT, name=job.inst.name)
    if function.sets_direction:
        raise Refusal(Reason.BACKWARDS)
    if job.unlisted and instruction.has_rep_prefix:
        raise Refusal(Reason.UNLISTED_REPEAT, name=job.inst.name)
    write = blocks.before_repeat if instruction.has_rep_prefix else blocks.element
    keeping_flags(code, job, partial(write, code, copies, width))
