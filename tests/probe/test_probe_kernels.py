"""Each kernel makes the access that its operand names. A kernel that ignored it would look constant-time."""

import struct
import subprocess
from pathlib import Path

import pytest

from tests.support.run import run_native
from vectbin.emit.assembler import assemble, stub_source
from vectbin.probe.plans import accesses, plans
from vectbin.support import cpu

MEMORY = bytes(1 + i % 251 for i in range(512))
SAVE = {"avx2": "vmovdqu %%ymm0", "avx512": "vmovdqu32 %%zmm0"}


def selected(access, operand):
    """For each byte of the vector, the offset that it stands for, or None. Masks go by the operand's name."""
    width = 32 if access.macro.startswith("avx2") else 64
    if access.rule == 3:
        indices = struct.unpack_from(f"<{width // 4}i", operand.data)
        return [None if index < 0 else 4 * index + byte for index in indices for byte in range(4)]
    mask, size = int(operand.name, 16), 1 if "bytes" in access.macro else 4
    return [byte if mask >> byte // size & 1 else None for byte in range(width)]


def faults(target, run, folder, edit=lambda text: text):
    source = stub_source("probe/observers.s", "probe/scalar.s", f"probe/{target}.s")
    # vzeroupper would hide most of what was loaded.
    code = assemble(edit(source).replace(", vzeroupper", ""))
    by_name = {access.instruction: access for access in accesses(target)}
    cases = [(by_name[plan.instruction], plan.test, x) for plan in plans(target) for x in plan.test.operands[:-1]]
    files = [folder / "code", folder / "requests"]
    files[0].write_bytes(code.code)
    files[1].write_text(
        "".join(f"{code.labels[job.kernel]} {job.watched} {64 * job.lines} {x.data.hex()}\n" for _, job, x in cases)
    )
    program = folder / "call"
    subprocess.run(["gcc", f'-DSAVE="{SAVE[target]}"', Path(__file__).with_name("call_kernels.c"), "-o", program])
    result = run([program, *files], files=files)
    assert result.returncode == 0
    found = set()
    for (access, job, operand), reply in zip(cases, result.stdout.splitlines(), strict=True):
        loaded, lines, status = reply.split()
        offsets = selected(access, operand)
        written = offsets if access.kind == "store" else []
        right = status == "ok" and lines == bytes(255 if i in written else x for i, x in enumerate(MEMORY)).hex()
        if access.kind == "load":
            right &= loaded.startswith(bytes(0 if i is None else MEMORY[i] for i in offsets).hex())
        if not right:
            found.add(job.kernel)
    return found


def test_avx512_kernels(run_avx512, tmp_path):
    assert not faults("avx512", run_avx512, tmp_path)


@pytest.mark.skipif(not cpu.supports("avx2"), reason="this CPU lacks AVX2")
def test_avx2_kernels_and_a_broken_one(tmp_path):
    assert not faults("avx2", run_native, tmp_path)
    ignores_mask = faults("avx2", run_native, tmp_path, lambda text: text.replace("], ymm1, ymm2", "], ymm2, ymm2"))
    assert ignores_mask == {"avx2_store_execution", "avx2_store_flush", "avx2_store_conflict"}


@pytest.mark.parametrize("target", ["avx2", "avx512"])
def test_allowed_operands_are_those_of_the_rules(target):
    for access in accesses(target):
        assert len({operand.data for operand in access.operands}) == len(access.operands)
        for operand in access.operands:
            offsets = selected(access, operand)
            lines = {offset // 64 for offset in offsets if offset is not None}
            expected = {1: True, 2: bool(lines), 3: None not in offsets and lines == set(range(access.lines))}
            assert operand.allowed == expected[access.rule]
