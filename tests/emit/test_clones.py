"""The back end holds several clones of a function, and a region that calls one with its predicate in a register."""

import pytest

from tests.emit.subjects import CALLER, address_of, asm_library
from tests.support import build
from tests.support.build import asm_function
from tests.support.run import run_native
from vectbin.cfg.recover import Program
from vectbin.codegen.builder import Builder
from vectbin.codegen.inst import RDI, general, in_file, inst, symbol
from vectbin.codegen.linearized import LinearizedRegion, Resume, Stubs, Text
from vectbin.codegen.rewritten import Rewritten
from vectbin.codegen.stub import Stub
from vectbin.elf.read import load
from vectbin.emit.copy import entry_label
from vectbin.emit.link import Variant, link_variants
from vectbin.emit.trampolines import Trampolines
from vectbin.emit.writer import lay_out, unchanged_copy

_SOURCE = (
    asm_function("f", "test dil, 1; jz 1f; call bump; 1: call bump; mov eax, [rip+cell]; ret")
    + asm_function("bump", "add dword ptr [rip+cell], 3; ret", exported=False)
    + ".data\ncell: .long 0\n"
)
_PREDICATE = general(11)


def _predicated_clone(program, function, obeys):
    rewritten = Rewritten.of(program, function.clone(2))
    code, cell = Builder(), function.operation_at(function.address).instruction.ip_rel_memory_address
    amount = code.general("amount").at(32)
    code.put("mov", amount, 3)
    code.put("and", amount, _PREDICATE.at(32) if obeys else -1)
    code.put("add", in_file(cell).at(32), amount)
    rewritten.instead[function.address] = Stub(code.insts, reserved=_PREDICATE.locations)
    return rewritten


def _calling_under_predicate(program, function, callee):
    rewritten = Rewritten.of(program, function)
    head, arm, join, _ = sorted(function.blocks)
    bit = [inst("mov", _PREDICATE, RDI), inst("and", _PREDICATE, 1), inst("neg", _PREDICATE)]
    call = Text(arm, [inst("call", symbol(entry_label(callee)))], "original")
    steps = [Stubs(head, [Stub(bit, dead=_PREDICATE.locations)]), call, Resume(arm, join)]
    rewritten.regions = {head: LinearizedRegion([steps], depth=0), arm: None}
    return rewritten


@pytest.mark.parametrize("obeys", [True, False], ids=["right", "ignores the predicate"])
def test_a_region_calls_a_clone_under_its_predicate(tmp_path, obeys):
    original = asm_library(tmp_path, _SOURCE)
    image = load(original)
    program = Program(image)
    f = program.function(address_of(original, "f"))
    bump = program.function(next(block.callee.address for block in f.blocks.values() if block.callee))
    clone = _predicated_clone(program, bump, obeys)
    caller = _calling_under_predicate(program, f, clone.function.address)
    copies = [lay_out(rewritten, image.frames) for rewritten in (caller, clone)]
    copies += [unchanged_copy(program, bump.address, number) for number in (0, 1)]
    names = {copy.function: f"copy{number}" for number, copy in enumerate(copies)}
    (output,) = link_variants(image, [Variant("avx2", copies)], {f.address: Trampolines(program).plan(f)}, names)
    assert len({output.labels[copy.label] for copy in copies}) == 4

    (tmp_path / "new").mkdir()
    (tmp_path / "new" / original.name).write_bytes(output.data)
    driver = build.program(tmp_path / "caller", CALLER, libraries=[original])
    before, after = (run_native([driver], env={"LD_LIBRARY_PATH": str(x)}) for x in (tmp_path, tmp_path / "new"))
    assert (before.returncode, after.returncode) == (0, 0)
    assert (after.stdout == before.stdout) == obeys
