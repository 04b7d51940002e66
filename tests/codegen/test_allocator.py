"""The allocator keeps every value, the program's and the stubs', and leaves none behind."""

import random
from dataclasses import replace

import pytest

from tests.codegen.blocks import FRAME, GENERAL, SSE, VECTORS, Block, Step, blind, faults, random_block, values
from vectbin.codegen.inst import inst, virtual
from vectbin.codegen.linear_scan import linear_scan
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.regalloc import needs_stack
from vectbin.ir import registers
from vectbin.ir.registers import EVERYTHING, vector_bits

R11, XMM15 = 1 << registers.R11, vector_bits(15, 2)


def _stub(*kinds, dead=0, **declared):
    """Its registers are all live at once."""
    width = declared.get("vector_bits", 512)
    scratch = [virtual(kind, SSE).at(width) if kind == "vector" else virtual(kind) for kind in kinds]
    return replace(values([(register, 0, 1) for register in scratch]).stub(EVERYTHING & ~dead), **declared)


def _listing(block):
    """What the allocator adds."""
    code, clearing = block.expanded()
    assert faults(block, code, clearing) == []
    return [[x.text() for x in insts if x.name not in ("def", "use")] for insts in code.values()]


@pytest.mark.parametrize("with_spares", [False, True])
def test_random_blocks_keep_every_value(with_spares):
    for seed in range(400):
        block = random_block(random.Random(seed), with_spares)
        assert faults(block, *block.expanded()) == [], seed


def test_whether_a_stub_needs_the_stack_does_not_depend_on_the_others():
    seen = set()
    for seed in range(300):
        block = random_block(random.Random(seed), with_spares=True)
        for position, insts in block.expanded()[0].items():
            seen.add(alone := needs_stack(block.steps[position].stub))
            assert any(x.name == "lea" for x in insts) == alone, seed
    assert seen == {False, True}


@pytest.mark.parametrize(("loop", "count"), [(None, 1), ((1, 5), 2)])
def test_a_value_that_a_loop_uses_lasts_until_its_jump_back(loop, count):
    code = values([(virtual("general"), 0, 2), (virtual("general"), 3, 4)], loop)
    assigned = linear_scan(code.insts, {}, (), lambda _: range(16))
    assert len({register.number for register in assigned.values()}) == count


def test_a_dead_register_costs_nothing():
    assert _listing(Block([Step(0, 0, _stub("general", dead=1 << registers.RBX))], FRAME)) == [[]]


def test_a_register_stays_parked_until_the_program_needs_it():
    stub, others = _stub("general", dead=XMM15, spare=XMM15), GENERAL & ~R11
    steps = [Step(others, 0, stub), Step(others, 0, stub), Step(R11, 0), Step(others, 0, stub)]
    steps = [replace(step, stub=step.stub and replace(stub, reserved=others)) for step in steps]
    park, back = "movq xmm15, r11", "movq r11, xmm15"
    assert _listing(Block(steps, GENERAL)) == [[park], [back], [park, back, "pxor xmm15, xmm15"]]


def test_the_register_that_is_needed_last_is_borrowed():
    stub = _stub("general", dead=XMM15, spare=XMM15)
    steps = [Step(0, 0, stub), Step(GENERAL & ~(1 << registers.R13), 0), Step(0, 0, stub)]
    assert _listing(Block(steps, GENERAL))[0] == ["movq xmm15, r13"]


def test_a_spill_is_wiped_or_else_blinded():
    down, up = "lea rsp, [rsp-0xc0]", "lea rsp, [rsp+0xc0]"
    (wiped,) = _listing(Block([Step(0, 0, _stub("general"))], GENERAL))
    assert wiped == [down, "mov [rsp], r11", "mov r11, [rsp]", "mov qword ptr [rsp], 0", up]
    (blinded,) = _listing(Block([Step(0, 0, _stub("general", spare=0, blind=blind))], GENERAL))
    assert blinded == [down, "blind qword ptr [rsp]", "mov [rsp], r11", "mov r11, [rsp]", up]


def test_the_last_instructions_run_with_the_programs_stack_pointer():
    code, _ = Block([Step(0, 0, _stub("general", last=[inst("push", 5)]))], GENERAL).expanded()
    assert [x.text() for x in code[0][-2:]] == ["lea rsp, [rsp+0xc0]", "push 5"]


@pytest.mark.parametrize(("kind", "reason"), [("general", Reason.NO_REGISTER), ("vector", Reason.NO_VECTOR)])
def test_a_stub_is_refused_if_every_register_is_reserved(kind, reason):
    with pytest.raises(Refusal) as refusal:
        needs_stack(_stub(kind, reserved=GENERAL & ~FRAME | VECTORS))
    assert refusal.value.reason is reason


def _without(text):
    return lambda insts: [x for x in insts if not x.text().startswith(text)]


def _in_one_register(insts):
    return [x.changed(lambda r: r._replace(number=11)) if x.name in ("def", "use") else x for x in insts]


@pytest.mark.parametrize(
    ("broken", "fault"),
    [
        (_in_one_register, "a stub's value is lost"),
        (_without("movq r11"), "the program's location 11 is lost"),
        (_without("mov r10"), "the program's location 10 is lost"),
        (_without("lea rsp, [rsp+"), "the stack pointer is lost"),
        (_without("lea"), "a slot lies outside"),
        (_without("mov qword ptr"), "neither wiped nor blinded"),
        (_without("pxor"), "is not wiped"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_check_fails_for_a_broken_allocation(broken, fault):
    block = Block([Step(0, 0, _stub("general", "general", dead=XMM15, spare=XMM15))], GENERAL)
    code, _ = block.expanded()
    assert faults(block, code) == []
    assert any(fault in found for found in faults(block, {0: broken(code[0])}))
