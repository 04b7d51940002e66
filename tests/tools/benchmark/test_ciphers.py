"""The figures here are made up; they test what the benchmark does with them."""

from dataclasses import replace
from xml.etree import ElementTree

import pytest

from tools import cpu
from tools.benchmark import __main__ as command
from tools.benchmark.ciphers import avx2, measure
from tools.benchmark.ciphers.limit import Limit, load_limit
from tools.benchmark.ciphers.results import Cipher, Results, Rivalry, goals
from tools.benchmark.ciphers.tables import sections
from tools.benchmark.harness import Machine
from tools.benchmark.timing import Timing
from tools.benchmark.variants import VARIANTS
from tools.corpus import manifest
from tools.corpus.driver import ask
from tools.native import run_native

TARGETS = manifest.load()
LIMIT = Limit(steps=10, lines=160)


def cipher(name, auto, packed=20, gather=30, limit=LIMIT, narrow=6):
    ratios = {"original": 1, "auto": auto, "packed": packed, "gather": gather, "avx2": narrow}
    timings = {variant: Timing((11 * x, 10 * x, 90 * x)) for variant, x in ratios.items() if x}
    return Cipher("lib", name, timings, {"auto": 1536}, limit)


def rivalry(*times):
    return Rivalry(*(Timing((time,)) for time in times))


CPU = "Some $CPU$ <&>"
GOOD = Results([cipher("a", 2), cipher("b", 8), cipher("c", 99, limit=None)], 0.125, rivalry(4, 9, 9))


@pytest.mark.parametrize(
    ("words", "cause"), [([], "lacks AVX-512"), (["nettle:blowfis"], "nettle:blowfish"), (["zlib"], "no target")]
)
def test_refusals(monkeypatch, capsys, words, cause):
    monkeypatch.setattr(cpu, "has_avx512", lambda: False)
    assert command.main(["ciphers", *words]) == 2
    printed = capsys.readouterr()
    assert cause in printed.err
    assert not printed.out


def test_tables():
    lines = list(sections(GOOD))
    assert (
        "| lib | a | 10.0 (+10%) | 2.00 (+10%) | 20.00 (+10%) | 30.00 (+10%) | sites remain | sites remain |" in lines
    )
    assert "| Geometric mean |  |  | 4.00 | 20.00 | 30.00 | - | - |" in lines
    assert "| lib | a | 10 | 16 | 2.00 | 1.00 | yes |" in lines
    assert "| lib | b | 10 | 16 | 2.00 | 4.00 | no |" in lines
    assert "| lib | a | 1.5 | - | - | - | - | - | - |" in lines
    assert "| lib | a | 10.0 (+10%) | 6.00 (+10%) | sites remain |" in lines


@pytest.mark.parametrize(
    ("change", "missed"),
    [
        ({}, []),
        ({"ciphers": [cipher("a", 4.6)]}, [0]),
        ({"ciphers": [cipher("a", 1), cipher("b", 8.1)]}, [1]),
        ({"ciphers": [cipher("a", 4, packed=7)]}, [2]),
        ({"ciphers": [cipher("a", 4, gather=7)]}, [2]),
        ({"ciphers": [cipher("a", 2), cipher("b", None)]}, [0, 1, 2]),
        ({"rivalry": rivalry(5, 9, 9)}, [3]),
        ({"rivalry": rivalry(4, 9, 10)}, [4]),
    ],
)
def test_each_target_can_be_missed(change, missed):
    assert [number for number, goal in enumerate(goals(replace(GOOD, **change))) if not goal.met] == missed


@pytest.mark.parametrize(
    ("times", "missed"),
    [((1, 9, 9), []), ((1, 10, 10), [0]), ((1, 1, 15), [1]), ((1.4, 1, 1), [2]), ((1, 1, None), [0, 1])],
)
def test_each_target_for_avx2_can_be_missed(times, missed):
    ciphers = [cipher(name, 1, narrow=time) for name, time in zip(("aes", "b", "c"), times, strict=True)]
    assert [n for n, goal in enumerate(avx2.goals(replace(GOOD, ciphers=ciphers))) if not goal.met] == missed


@pytest.mark.parametrize(
    ("auto", "real", "status", "word"), [(2, True, 0, "met"), (9, True, 1, "MISSED"), (9, False, 0, "not judged")]
)
def test_status_and_files(monkeypatch, tmp_path, auto, real, status, word):
    monkeypatch.setattr(command, "choose_machine", lambda emulate: Machine(None, CPU, real))
    monkeypatch.setattr(cpu, "has_avx512", lambda: True)
    monkeypatch.setattr(measure, "measure", lambda *_: replace(GOOD, ciphers=[cipher("a", auto)]))
    assert command.main(["ciphers", "--output", str(tmp_path)]) == status
    text = (tmp_path / "ciphers.md").read_text()
    assert text.startswith(f"# Hardened ciphers on {CPU}\n\nMeasured by `python -m tools.benchmark ciphers --output ")
    assert f"| at most 8 | {word} |" in text
    texts = {text.strip() for text in ElementTree.parse(tmp_path / "ciphers.svg").getroot().itertext()}
    assert {f"Hardened ciphers on {CPU}", "lib a", *VARIANTS} <= texts


# Nine AES rounds read one table of 1 KiB, and the last one of 256 bytes. Each Blowfish round reads 4 KiB.
# Each of three DES calls has 16 rounds on 2 KiB between two permutations on 16 KiB, and hands its block on in memory.
@pytest.mark.parametrize(
    ("library", "name", "steps", "lines"),
    [("bearssl", "aes_big", 10, 148), ("nettle", "blowfish", 16, 1024), ("tomcrypt", "des3", 54, 3072)],
)
def test_load_limits_of_known_ciphers(workspace, library, name, steps, lines):
    target = TARGETS[library]
    (flow,) = ask(run_native, workspace.driver(target), workspace.original(target), [f"flow:{name}"]).values()
    limit = load_limit(flow)
    assert limit.steps == steps
    # A table need not start on a line, and the secrets tried may miss its ends.
    assert 0.95 * lines <= limit.lines <= lines + steps
