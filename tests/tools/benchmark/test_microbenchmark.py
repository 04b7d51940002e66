from xml.etree import ElementTree

import pytest

from tools import cpu
from tools.benchmark import __main__ as program
from tools.benchmark.harness import Harness, Machine
from tools.benchmark.microbenchmark import build, command, tables
from tools.benchmark.microbenchmark.claims import CLAIMS
from tools.benchmark.microbenchmark.plot import plot_figure
from tools.benchmark.microbenchmark.points import Point, of_figures
from tools.benchmark.timing import Timing
from tools.corpus.driver import Verdict, ask
from tools.corpus.model import CorpusError
from tools.corpus.workspace import Workspace

SMALL = [Point("load", 32, 300, 2), Point("store", 32, 10, 3), Point("load", 64, 10, 2), Point("store", 64, 100, 2)]


def like_the_paper(point):
    """Made-up savings over the baseline, with the shapes that the paper describes."""
    along = (point.accesses - 2) / (13 if point.bits == 32 else 5)
    single = (0.3 if point.operation == "load" else 0.6) - 0.2 * along
    return {
        "packed": 0.4 + 0.4 * along if point.operation == "load" else 0.5,
        "gather": 0.7 - abs(along - 0.5),
        "packed, no batch": single,
        "gather, no batch": single,
        "auto": 0.9,
    }


def times(savings):
    def at(point):
        shares = {**dict.fromkeys(build.BASELINES, 0), **savings(point)}
        return {"original": Timing((2,))} | {x: Timing((point.elements * (1 - y),)) for x, y in shares.items()}

    return {point: at(point) for point in of_figures(CLAIMS)}


def outcomes(savings):
    return [claim.outcome for claims in CLAIMS.values() for claim in claims(times(savings))]


def test_each_claim_can_agree_disagree_or_lack_evidence():
    assert set(outcomes(like_the_paper)) == {"agrees"}
    assert outcomes(lambda point: dict.fromkeys(like_the_paper(point), 0)) == ["agrees"] + ["disagrees"] * 9
    assert outcomes(lambda point: {}) == ["agrees"] + ["not measured"] * 9
    assert (
        outcomes(
            lambda point: like_the_paper(point) | {"packed": -99} if point.elements == 10 else like_the_paper(point)
        )[:2]
        == ["partly"] * 2
    )


@pytest.mark.parametrize("figure", CLAIMS)
def test_table_and_plot(figure, tmp_path):
    made_up = times(like_the_paper)
    del made_up[Point("load", 32, 1000, 12)]["auto"]
    lines = list(tables.figure_section(figure, made_up, (), judged=True))
    assert any(line.startswith("| load | int32 | 1000 | 12 | 500.0 | 500.0 | sites remain |") for line in lines)
    assert "| agrees |" in lines[-1]
    assert "| agrees |" not in "".join(tables.figure_section(figure, made_up, (), judged=False))
    plot_figure(figure, made_up, "Some CPU", tmp_path / "plot.svg")
    texts = {text.strip() for text in ElementTree.parse(tmp_path / "plot.svg").getroot().itertext()}
    assert {f"{tables.TITLES[figure]} on Some CPU", *build.BASELINES, "auto"} <= texts


def test_another_strategy_in_its_place_is_no_evidence():
    substituted = {(point, "packed") for point in of_figures([16]) if point.operation == "store"}
    text = "\n".join(tables.figure_section(16, times(like_the_paper), substituted, judged=True))
    assert text.count(".0* |") == len(substituted)
    assert "packed stores is stable | not measured |" in text


def test_the_size_limit():
    assert tables.oversized({"auto": {SMALL[0]: 4096, SMALL[1]: 4097}}) == [
        "store_int32_10_x3 takes 4097 bytes a site under 'auto'"
    ]


def test_refuses_a_cpu_without_avx512(monkeypatch, capsys):
    monkeypatch.setattr(cpu, "has_avx512", lambda: False)
    assert program.main(["microbenchmark"]) == 2
    assert "lacks AVX-512" in capsys.readouterr().err


def test_every_variant_gives_the_original_outputs(run_avx512, monkeypatch, capsys):
    monkeypatch.setattr(program, "choose_machine", lambda emulate: Machine(run_avx512, "", False))
    monkeypatch.setattr(command, "of_figures", lambda figures: SMALL[1:3])
    assert program.main(["microbenchmark", "--check", "--jobs", "1"]) == 0
    assert "All 7 variants give the original's results at all 2 points." in capsys.readouterr().out


def test_baselines_are_constant_time_and_a_broken_one_is_caught(run_avx512, tmp_path):
    workspace = Workspace(tmp_path / "right")
    driver, original = build.compile_driver(workspace, SMALL), build.compile_library(workspace, SMALL)
    traces = [f"trace:{point.name}:3" for point in SMALL]
    for kind in (None, *build.BASELINES.values()):
        replies = ask(run_avx512, driver, build.compile_library(workspace, SMALL, kind), traces)
        assert [bool(Verdict.parse(reply).leaks) for reply in replies.values()] == [kind is None] * len(SMALL)

    # Stores in the wrong order differ only where they collide.
    first, second = (f"store_32(array, 10, i{n}, sum + {n});" for n in (1, 2))
    other = Workspace(tmp_path / "wrong")
    text = build.source(SMALL).replace(second, "").replace(first, second + first)
    other.once("source/micro.c", lambda path: path.write_text(text))
    files = {"reordered": build.compile_library(other, SMALL, "packed")}
    harness = Harness(workspace, Machine(run_avx512, "", False))
    with pytest.raises(CorpusError, match="other outputs"):
        harness.check(driver, original, files, [f"answer:{SMALL[1].name}_check:01:"])
