"""The form in which the second scan lets a range guard branch on a secret, and make the original load.

A tag says only where to look. The branch must test one bit that a comparison made, and must do no more than skip the
jump to the fallback. Nothing else may lead there, and only there may a load have a secret address.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise, takewhile

from iced_x86 import Code, CpuidFeature, Decoder, FlowControl, Instruction, Mnemonic, OpKind, Register, RegisterExt

from vectbin.codegen.outcomes import Leak
from vectbin.ir import registers
from vectbin.ir.effects import describe

_FALLBACKS = (Mnemonic.VMOVDQU8, Mnemonic.MOVZX)
"""The second is for where there is no AVX-512."""
_SHIFTS, _MASK_TESTS = (Mnemonic.PSRLQ, Mnemonic.VPSRLQ), (Mnemonic.VPCMPUQ, Mnemonic.VPTESTMQ)
_SIGN = 63
_CPU_TESTS = {(0, Mnemonic.JNE): CpuidFeature.AES, (1, Mnemonic.JA): CpuidFeature.GFNI}


def findings(code: bytes, address: int, is_as_written: bool = True) -> Iterator[Leak]:
    """Those that are meant, in the code of a stub. If it is not as written, its comparison may have been replaced."""
    listing = list(Decoder(64, code, ip=address))
    branches = ((number, x) for number, x in enumerate(listing) if x.is_jcx_short)
    for number, branch, skipped in ((n, x, each) for n, x in branches for each in _skipped(listing[n:])):
        if skipped and skipped[-1].mnemonic == Mnemonic.VZEROUPPER and listing[number - 1].is_ip_rel_memory_operand:
            yield branch.ip, "branch"  # on what the CPU has, which a large run's scan takes for any other variable
        if not skipped or not skipped[-1].is_jmp_short_or_near:
            continue
        if is_as_written and not all(x.mnemonic == Mnemonic.MOV and not describe(x).memory for x in skipped[:-1]):
            continue
        jump = skipped[-1]
        if [x.mnemonic for x in listing if jump.ip < x.ip < jump.near_branch_target] == [Mnemonic.VZEROUPPER]:
            yield branch.ip, "branch"  # on the upper halves, which the scan cannot tell from the lower ones
        elif (fallback := _fallback(listing, jump)) and (not is_as_written or _is_verdict(listing[:number])):
            yield branch.ip, "branch"
            yield from ((x.ip, "load") for x in fallback if x.mnemonic in _FALLBACKS)


def aes_tests(code: bytes, address: int) -> Iterator[Leak]:
    """The branches on what the CPU has: each tests a byte of the file, and leads straight to AES-NI or to GFNI."""
    listing = list(Decoder(64, code, ip=address))
    for test, branch in pairwise(listing):
        is_test = test.code == Code.CMP_RM8_IMM8 and test.is_ip_rel_memory_operand
        if is_test and (feature := _CPU_TESTS.get((test.immediate8, branch.mnemonic))):
            onwards = (x for x in listing if x.ip >= branch.near_branch_target)
            if any(
                feature in x.cpuid_features() for x in takewhile(lambda x: x.flow_control == FlowControl.NEXT, onwards)
            ):
                yield branch.ip, "branch"


def _skipped(listing: Sequence[Instruction]) -> Iterator[list[Instruction]]:
    """What the first instruction jumps over. One that was laid out for a longer distance does so by two more jumps.

    A guard with no sweep before its fallback looks like that too, so both readings are given.
    """
    branch, *rest = listing
    yield [x for x in rest if x.ip < branch.near_branch_target]
    if len(rest) > 2 and all(x.is_jmp_short_or_near for x in rest[:2]):
        around, onward = rest[:2]
        if (branch.near_branch_target, around.near_branch_target) == (onward.ip, onward.next_ip):
            yield [x for x in rest[2:] if x.ip < onward.near_branch_target]


def _fallback(listing: Sequence[Instruction], jump: Instruction) -> list[Instruction]:
    """The straight code that a jump leads to, if the path through the sweep jumps over it and nothing else enters."""
    over = next((x for x in listing if x.next_ip == jump.near_branch_target), None)
    if over is None or not over.is_jmp_short_or_near:
        return []
    aside = range(over.next_ip, over.near_branch_target)
    if any(x.near_branch_target in aside and x.ip not in aside and x.ip != jump.ip for x in listing):
        return []
    inside = [x for x in listing if x.ip in aside]
    return list(takewhile(lambda x: x.flow_control == FlowControl.NEXT, inside)) or inside[:1]


def _is_verdict(before: Sequence[Instruction]) -> bool:
    """Whether rcx is left with the outcome of a comparison, and so with no more of the secret than that."""
    for number in reversed(range(1, len(before))):
        last, previous = before[number], before[number - 1]
        is_by_predicate = last.mnemonic == Mnemonic.AND and last.op1_kind == OpKind.MEMORY
        if is_by_predicate or not describe(last).writes >> registers.RCX & 1:
            continue
        if last.mnemonic in (Mnemonic.SETA, Mnemonic.CMOVE):
            return any(x.mnemonic == Mnemonic.CMP for x in before[:number][-2:])
        if previous.op0_register != last.op1_register or last.op1_register == Register.NONE:
            return False
        if RegisterExt.is_k(last.op1_register):
            return previous.mnemonic in _MASK_TESTS
        by = previous.op_count - 1
        return (
            previous.mnemonic in _SHIFTS
            and previous.op_kind(by) == OpKind.IMMEDIATE8
            and previous.immediate(by) == _SIGN
        )
    return False
