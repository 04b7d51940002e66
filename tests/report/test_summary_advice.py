"""The summary names things that a reader can find, and gives each piece of advice once."""

from dataclasses import replace

from tests.report.test_report_forms import REPORT, STORE
from vectbin.analysis.domain.labels import Source
from vectbin.analysis.domain.place_names import describe_bytes
from vectbin.analysis.domain.roots import Kind, Root
from vectbin.analysis.taint.advice import policy_line
from vectbin.ir.registers import RDI
from vectbin.report.summary import summarize
from vectbin.results.assumptions import PUBLIC_COMMAND_LINE
from vectbin.results.model import Assumption, Step


def test_a_function_without_a_name_is_shown_with_its_caller():
    path = (Step("outer", 1, ""), Step("inner", 2, ""), Step("0x50", 3, ""))
    sites = (replace(STORE, function="0x50", path=path), replace(STORE, function="0x60"))
    summary = summarize(replace(REPORT, sites=sites))
    assert "0x50 from inner " in summary
    assert "0x60 from mix " in summary


def test_a_policy_line_is_offered_once():
    line = 'public = ["mix:arg0"]'
    sites = [replace(STORE, policy_lines=(line,), remedy=remedy) for remedy in (f"add {line}", f"add {line}", "other")]
    summary = summarize(replace(REPORT, sites=tuple(sites)))
    assert summary.count(line) == 1
    assert "For 1 site: other" in summary


def test_a_program_is_told_about_its_inputs():
    report = replace(REPORT, exports_not_analysed=(), entry_points=("main",))
    assert "inputs = " in summarize(report)
    assert "--function main" in summarize(
        replace(report, sites=(), assumptions=(Assumption(PUBLIC_COMMAND_LINE, "main"),))
    )


def test_the_range_of_an_index_type_is_not_shown_as_a_size():
    assert describe_bytes(Source("span", Root(Kind.INPUT, RDI), 0, 1 << 32)) == "arg0[:]"
    assert describe_bytes(Source("span", Root(Kind.INPUT, RDI), 0, 1 << 16)) == "arg0[0:65536]"


def test_a_long_remedy_is_never_cut_into_something_that_looks_fit_to_paste():
    def advice(places):
        line = policy_line("public", *(f"encode_symbol:arg0[{8 * n}:{8 * n + 8}]" for n in range(places)))
        return line, summarize(replace(REPORT, sites=(replace(STORE, remedy=f"add to the policy: {line}"),)))

    line, summary = advice(8)
    assert line in " ".join(summary.split())
    _, summary = advice(40)
    assert "public = " not in summary
    assert "For 1 site: the remedy is too long to show; see the full report" in summary
