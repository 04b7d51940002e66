"""What is refused and why, what a short branch costs, and what the second scan makes of a broken region."""

import pytest
from iced_x86 import Decoder, FlowControl

from tests.support.objects import Case, as_cases, failures, harden, in_assembly, remaining
from vectbin.codegen.inst import Inst
from vectbin.elf.read import load
from vectbin.passes.linearize.edges import Edges

_IF = "mov eax, 0; test dl, 1; jz 1f"
REFUSED = {
    "import": (f"{_IF}; push rax; call getpid@PLT; pop rax; 1: ret", "call of getpid"),
    "exit": (f"{_IF}; test dl, 1; jnz 1f; call exit@PLT; 1: ret", "call of exit"),
    "system_call": (f"{_IF}; mov eax, 39; syscall; 1: ret", "system call"),
    "atomic": (f"{_IF}; lock inc byte ptr [rdi]; 1: ret", "cannot run as a decoy"),
    "x87": (f"{_IF}; fld1; fstp dword ptr [rdi]; 1: ret", "cannot run as a decoy"),
    "parity": ("mov eax, 0; cmp dl, dh; jc 1f; not rdx; 1: setp al; ret", "parity"),
    "exchange": (f"{_IF}; xadd [rdi], eax; 1: ret", "exchange"),
    "return_address": (
        f"{_IF}; call 2f; 1: ret; .cfi_endproc; .cfi_startproc; 2: mov r8, [rsp]; ret",
        "own return address",
    ),
}
SHORT = as_cases(
    {
        "bit": "mov rax, rcx; bt edx, ecx; jc 1f; xor eax, eax; 1: ret",
        "both_arms": "mov r8, [rdi]; cmp dl, dh; jl 1f; mov eax, r8d; movsx r8, al; jmp 2f; 1: mov r8, rcx;"
        "mov rax, -1; 2: adc rax, r8; ret",
    }
)


def test_refusals_give_their_cause_and_change_no_result(driver, tmp_path):
    cases = {name: Case(body) for name, (body, _) in REFUSED.items()}
    original = in_assembly(tmp_path, cases)
    report = harden(original, cases)
    reasons = {site.function: site.reason for site in report.remaining if site.kind == "branch"}
    assert {
        name: reasons.get(f"f_{name}") for name, (_, why) in REFUSED.items() if why not in reasons[f"f_{name}"]
    } == {}
    assert [line for line in failures(driver, original, cases) if "traces differ" not in line] == []


def test_a_store_to_undeclared_bytes_takes_the_option_that_the_report_gives(driver, tmp_path):
    cases = {"store": Case(f"{_IF}; mov [rdi+4], ecx; 1: ret", 8, declared=False)}
    original = in_assembly(tmp_path, cases)
    (site,) = harden(original, cases).remaining
    extent = site.remedy.split("--owned ")[1].strip("'")
    assert extent == "f_store:arg0[4:8]"
    assert remaining(harden(original, cases, [extent])) == []
    assert failures(driver, original, cases) == []


def test_a_branch_that_a_compiler_adds_becomes_a_few_instructions(driver, tmp_path):
    original = in_assembly(tmp_path, SHORT)
    assert [site.method for site in harden(original, SHORT, targets=["avx2"]).hardened] == ["conditional moves"] * 2
    assert failures(driver, original, SHORT) == []
    image = load(tmp_path / "hardened.so")
    at, steps = next(symbol.address for symbol in image.symbols if symbol.name == "f_bit"), []
    while not steps or steps[-1] != FlowControl.RETURN:
        instruction = Decoder(64, image.read(at, 15), ip=at).decode()
        at = instruction.near_branch_target or instruction.next_ip
        steps.append(instruction.flow_control)
    assert FlowControl.CONDITIONAL_BRANCH not in steps
    assert steps.count(FlowControl.NEXT) <= 10


@pytest.mark.parametrize(
    ("leak", "channel"),
    [(["jz 7f", "nop", "7:"], "branch"), (["movzx edx, dl", "mov dl, [rsp+rdx]"], "load")],
)
def test_the_second_scan_catches_a_broken_region(tmp_path, monkeypatch, leak, channel):
    split = Edges.split

    def leaking(self, *arguments):
        self.code.add(*map(Inst, leak))
        split(self, *arguments)

    monkeypatch.setattr(Edges, "split", leaking)
    cases = as_cases({"region": f"{_IF}; imul eax, edx, 3; 1: ret"})
    report = harden(in_assembly(tmp_path, cases), cases)
    assert (report.hardened, report.exit_status) == ((), 1)
    assert f"second scan could not rule out a secret {channel}" in report.remaining[0].reason
