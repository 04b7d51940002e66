"""Each file in cases/ is a function whose first argument is secret, with what its hardened copy must look like.

`# has: 8 vpermt2d, 0 shr` counts the copy's instructions, and `# loop has:` those of its loop. `to_scalar` and
`to_vector` stand for all that move a word between the two kinds of register. `# method:` gives words of the report.
"""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
from iced_x86 import Decoder, Formatter, FormatterSyntax, RegisterExt

import vectbin
from tests.passes.vectorize import tables
from tests.passes.vectorize.programs import rounds
from tests.stubs import harness
from tests.stubs.harness import AREA, Case
from tests.support.run import run_native
from vectbin.elf.read import load
from vectbin.emit.descriptor import limited
from vectbin.passes import manager
from vectbin.passes.memory.vectorize.bytewise import galois
from vectbin.support import cpu

TEXTS = {path.stem: path.read_text() for path in sorted(Path(__file__).with_name("cases").glob("*.s"))}
FILES = {name: Case(name, re.sub("#.*", "", text)) for name, text in TEXTS.items()}
ROUND = FILES["sum"].body.replace("lea rbx, [rip + fixed_rotated]", "")


def passed_tables():
    """The helper's table is a constant one in the analysed call. Other callers pass other tables."""
    for name, register in (("argument", "rdx"), ("any_register", "r12")):
        call = f"lea {register}, [rip+fixed_rotated]; call helper; mov qword ptr [rsp-8], 0"
        yield Case(name, call, method="if the pointer leads there", helper=f"mov rbx, {register}; {ROUND}")
        for other in ("[rip+open_unrelated]", "[rip+fixed_rotated+4]", "[rsi+3]"):
            stranger = name + "_" + re.sub(r"\W", "", other)
            yield Case(stranger, f"lea {register}, {other}; jmp {name}_helper", analysed=False)


def unproven_tables():
    """The index can reach 256 entries, but beside an unmapped page the program uses only `count`."""
    for size, load_into in ((1, "movzx eax, byte ptr"), (2, "movzx eax, word ptr"), (4, "mov eax,"), (8, "mov rax,")):
        body = (
            f"movzx edi, dil; {{}}; {load_into} [rsi+rdi*{size}]; mov r8, rax; {load_into} [rsi+rdi*{size}]; cmp eax, 0"
        )
        whole = Case(f"within_{size}", body.format("nop"), method="masked if it spans two pages")
        yield whole
        yield replace(whole, name=f"across_{size}", offset=8192 - 100 * size - 1)
        yield replace(whole, name=f"before_hole_{size}", count=32, offset=AREA - 32 * size)
        flipped = body.format("not dil").replace("[rsi+", f"[rsi-{224 * size}+")
        yield replace(whole, name=f"after_hole_{size}", body=flipped, count=32, offset=0)


def skewed_tables():
    """Four readable tables at each kind of offset in a line, up against an unmapped page."""
    body = f"mov rbx, rsi; mov cl, [rsi+4095]; {ROUND}"
    yield from (Case(f"skewed_{offset}", body, offset=offset) for offset in (0, 1, 4, 32, 62, AREA - 4097, AREA - 4096))


def whole_rounds():
    """The last is the one before it, with another table than was guessed."""
    for case in (
        rounds("forward", "[rip+fixed_forward]"),
        rounds("backward", "[rip+fixed_backward]", columns=(2, 0, 3, 1)),
        Case(
            "guessed",
            "lea rdx, [rip+fixed_forward]; call helper; mov qword ptr [rsp-8], 0",
            helper=rounds("", "[rdx]").body,
        ),
    ):
        yield replace(case, method="computed by AES-NI")
    yield Case("misguessed", "lea rdx, [rip+fixed_backward]; jmp guessed_helper", analysed=False)


def computed_tables():
    for name, table in (("box", "fixed_inverted_words"), ("back", "fixed_backward"), ("compared", "open_forward")):
        case = rounds(name, f"[rip+{table}]", columns=(0, 1, 2, 2 if name == "back" else 3))
        yield replace(case, method="it holds what it was found to" if name == "compared" else "by AES-NI or GFNI")


_MADE = *passed_tables(), *unproven_tables(), *skewed_tables(), *whole_rounds(), *computed_tables()
CASES = FILES | {x.name: x for x in _MADE}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return harness.harden(tmp_path_factory.mktemp("network"), list(CASES.values()), tables.assembly())


@pytest.fixture(scope="module")
def verdicts(run_avx512, library, comparer):
    return library.compare(comparer, run_avx512)


def census(library, name, loop):
    function = next(symbol.address for symbol in load(library.original).symbols if symbol.name == name)
    stretches = [(start, end) for start, end, owner, _ in library.output.marks if owner == function]
    start, end = stretches[0][0], stretches[-1][1]
    code = list(Decoder(64, load(library.path).read(start, end - start), ip=start))
    if loop:
        (back,) = (one for one in code if start <= one.near_branch_target < one.ip)
        code = [one for one in code if back.near_branch_target <= one.ip <= back.ip]
    counts = Counter(Formatter(FormatterSyntax.INTEL).format_mnemonic(one).split()[0] for one in code)
    for one in code:
        general = [RegisterExt.is_gpr(one.op_register(n)) for n in range(one.op_count) if one.op_register(n)]
        if any(general) and not all(general):
            counts["to_scalar" if general[0] else "to_vector"] += 1
    return counts


def unmet(library, name):
    expectations = re.findall("^# (has|loop has): (.*)", TEXTS[name], re.MULTILINE)
    assert expectations
    found = []
    for where, items in expectations:
        counts = census(library, name, where == "loop has")
        pairs = (item.split() for item in items.split(","))
        found += [f"{counts[what]} {what}" for number, what in pairs if counts[what] != int(number)]
    return found


@pytest.mark.parametrize("name", FILES)
def test_has_the_expected_code(name, library):
    assert unmet(library, name) == []


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.analysed])
def test_is_in_a_network(name, library):
    methods = [str(site.method) for site in library.sites(CASES[name], "load")]
    assert methods and all("in a vector network" in method for method in methods)
    for words in (CASES[name].method, *re.findall("^# method: (.*)", TEXTS.get(name, ""), re.MULTILINE)):
        assert any(words in method for method in methods), methods


@pytest.mark.parametrize("name", CASES)
def test_computes_the_same(name, verdicts):
    assert verdicts[name] == "ok"


@pytest.mark.parametrize("lacking", ["aes", "gfni"])
def test_computed_tables_are_right_on_a_lesser_cpu(lacking, run_avx512, library, comparer, tmp_path):
    sweeping = replace(library, cases=[*whole_rounds(), *computed_tables()], path=tmp_path / "sweeping.so")
    sweeping.path.write_bytes(limited(library.path.read_bytes(), "avx512", **{lacking: False}))
    assert set(sweeping.compare(comparer, run_avx512).values()) == {"ok"}


@pytest.mark.emulator_sample
def test_a_cpu_with_gfni_uses_it(run_avx512, comparer, tmp_path, monkeypatch):
    if run_avx512 is run_native and not cpu.has_gfni():
        pytest.skip("this CPU lacks GFNI")

    def verdict():
        return harness.harden(tmp_path, [CASES["box"]], tables.assembly()).compare(comparer, run_avx512)["box"]

    assert verdict() == "ok"
    monkeypatch.setattr(galois, "_matrix", lambda function, right=galois._matrix: right(function[:128]))
    assert "differs" in verdict()


def test_single_sweeps_miss_the_expectations(tmp_path, monkeypatch):
    monkeypatch.setattr(manager, "PASSES", [x for x in manager.PASSES if x.name != "vectorize-lookups"])
    library = harness.harden(tmp_path, [FILES["sum"]], tables.assembly())
    assert "4 to_scalar" in unmet(library, "sum")


def test_without_batching_there_is_no_network(tmp_path):
    original = harness.harden(tmp_path, [FILES["sum"]], tables.assembly()).original
    report = vectbin.harden(original, tmp_path / "out.so", secrets=["sum:arg0"], batch=False, targets=["avx512"])
    assert [site.method for site in report.sites] == ["permute tree over a packed copy of the table"] * 4


@pytest.mark.parametrize(
    ("name", "target", "broken", "verdict"),
    [
        ("sum_under_or", "sums._spoiled", lambda *_: {}, "general 0 differs"),
        (
            "store_between",
            "candidates.Candidate.base_at",
            lambda self, _: self.context.base(self.lookup.reach, 2),
            "general 0",
        ),
        ("flags_returned", "lower.live_with_flags", lambda rewritten: rewritten.live, "flags"),
        ("before_hole_4", "pages._STRIP", bytes([3]) * 4096, "signal 11 in the hardened code"),
    ],
)
def test_a_broken_rule_is_caught(name, target, broken, verdict, run_avx512, comparer, tmp_path, monkeypatch):
    monkeypatch.setattr(f"vectbin.passes.memory.vectorize.{target}", broken)
    assert verdict in harness.harden(tmp_path, [CASES[name]], tables.assembly()).compare(comparer, run_avx512)[name]
