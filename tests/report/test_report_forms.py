import io
import json
import os
import subprocess
from dataclasses import fields, replace

import pytest

import vectbin
from tests.support.build import shared_library
from vectbin.cli.progress import ProgressLine
from vectbin.report.document import to_json
from vectbin.report.summary import summarize
from vectbin.results.assumptions import WAIVED_SITE
from vectbin.results.model import Assumption, Escape, Extent, File, Function, Report, Site, Step
from vectbin.support.text import quote, width

HOSTILE = "a\x1b[2J\n\r\x9b\u202e\u2066\udcff'\\$(echo b);"
LOAD = Site(
    "load",
    "encrypt",
    0x1A2B,
    "mov eax,[rcx+rax*4]",
    "hardened",
    "encrypt:arg0[:]",
    path=(Step("encrypt", 0x1A20, "movzx eax,byte ptr [rdi]"),),
    extent=Extent("0x4000", 1024, 4, 4, "readable"),
    method="permute tree",
)
STORE = Site("store", "mix", 0x2000, "mov [rsi+rax],dl", "remaining", "mix:arg0", reason="a store", remedy="do this")
REPORT = Report(
    "harden",
    "libfoo.so.1",
    "libfoo.hardened.so.1",
    ("encrypt", "mix"),
    3,
    ("decrypt",),
    (LOAD, LOAD, STORE),
    (Assumption("Arguments do not overlap.", "mix", "arg0, arg1"), Assumption("Arguments do not overlap.", "encrypt")),
    (Escape("mix", "mix:arg1[0:16]"),),
)
SCAN = replace(REPORT, command="scan", output=None, sites=(replace(LOAD, status="remaining"), STORE))


def crowded(report: Report, text: str) -> Report:
    fixable = report.sites[0]
    return replace(
        report,
        input=text,
        output=report.output and text,
        sites=(
            *(replace(fixable, function=f"{text}{n % 400}") for n in range(3000)),
            *(replace(STORE, function=f"{text}{n % 200}", reason=f"{text}{n % 7}", remedy=text) for n in range(2000)),
        ),
        assumptions=tuple(Assumption(f"{text}{n % 9}", text, text) for n in range(500)),
        escapes=tuple(Escape(text, f"{text}:arg{n}[:]") for n in range(50)),
    )


def test_a_small_report_is_shown_whole() -> None:
    assert summarize(REPORT).splitlines() == [
        "libfoo.so.1: 2 sites hardened, 1 remaining",
        "Wrote libfoo.hardened.so.1",
        "Analysed 3 functions from 2 entry points; 1 export not analysed.",
        "",
        "Function      hardened     remaining",
        "  mix                0             1",
        "      1 x a store",
        "  encrypt            2             0",
        "",
        "Assumed, not proven:",
        "  2 x Arguments do not overlap.",
        "      e.g. mix: arg0, arg1",
        "",
        "Secrets left in the caller's memory:",
        "  mix:arg1[0:16]",
        "",
        "Next:",
        "  For 1 site: do this",
        "  Treat each remaining site as a leak until you have ruled it out.",
        "  Run your tests with the new file in place of the original.",
        "  If an export that was not analysed handles secrets, add it with --function or --secret.",
        "  Add --report FILE.html (or .json, .sarif) for every site, remedy and assumption.",
    ]


@pytest.mark.parametrize("report", [REPORT, SCAN], ids=["harden", "scan"])
@pytest.mark.parametrize("text", ["f", "x" * 300, "word " * 60, "\u9375" * 80, HOSTILE], ids=range(5))
def test_any_report_fits_a_screen_as_plain_text(report: Report, text: str) -> None:
    summary = summarize(crowded(report, text), options=["--function", text], saved_as=text)
    lines = summary.removesuffix("\n").split("\n")
    assert len(lines) <= 40
    assert all(width(line) <= 100 and line.isprintable() for line in lines)
    assert all(part in summary for part in ("3000", "2000", "more functions", "more rules", "more secrets", "Next:"))


def test_a_large_report_puts_ciphers_first_and_counts_causes() -> None:
    reasons = [f"the load at {n:#x} cannot be a decoy: the call of f{n} at {n:#x} never returns" for n in range(900)]
    sites = [replace(STORE, function=f"parse{n % 90}", reason=reason) for n, reason in enumerate(reasons)]
    functions = (Function("encrypt", 1, "table cipher"), Function("decode", 2, "lookups"))
    sizes = {"input_file": File("a", None, 4 << 20, 2 << 20), "output_file": File("b", None, 6 << 20, 3 << 20)}
    report = replace(REPORT, sites=(*sites, replace(LOAD, function="decode"), LOAD), functions=functions, **sizes)
    lines = [" ".join(line.split()) for line in summarize(report).splitlines()]
    assert "The code grew from 2.0 MiB to 3.0 MiB (+50%), the file from 4.0 MiB to 6.0 MiB (+50%)." in lines
    assert lines.index("encrypt 1 0") < lines.index("decode 1 0") < lines.index("The rest (90 functions) 0 900")
    assert "900 x the call of a function never returns" in lines


def test_functions_are_told_apart_by_their_code(tmp_path) -> None:
    source = """
    extern const unsigned box[256] __attribute__((visibility("hidden")));
    const unsigned box[256] = {3, 1, 4};
    #define MIX(x) x = (x << 7 | x >> 25) ^ x >> 3 ^ x << 11;
    #define ROUND(x) MIX(x) x ^= box[x & 255];
    unsigned a(const unsigned *p) { unsigned x = *p; ROUND(x) ROUND(x) ROUND(x) return x; }
    unsigned b(const unsigned *p) { unsigned x = *p; MIX(x) MIX(x) MIX(x) return x / p[1]; }
    unsigned c(const unsigned char *p) { return box[*p]; }
    unsigned d(const unsigned *p) { return p[0] / p[1]; }
    """
    report = vectbin.scan(shared_library(tmp_path / "a.so", source))
    assert [function.category for function in report.functions] == ["table cipher", "cipher-like", "lookups", "other"]


def test_a_scan_claims_no_hardening() -> None:
    summary = summarize(replace(SCAN, input="-my lib.so"), options=["--secret", "f:arg0[:]"])
    assert "2 sites found: 1 can be hardened, 1 would remain" in summary
    assert "vectbin harden './-my lib.so' --secret 'f:arg0[:]'" in summary
    assert "Wrote" not in summary


def test_a_waived_site_is_never_hidden() -> None:
    report = crowded(REPORT, "f")
    summary = summarize(replace(report, sites=(), assumptions=(*report.assumptions, Assumption(WAIVED_SITE, "f"))))
    assert summary.startswith("f: 0 sites hardened, 0 remaining; 1 waived by the policy")
    assert f"Assumed, not proven:\n  1 x {WAIVED_SITE[:40]}" in summary


def test_no_sites_is_not_called_safe() -> None:
    assert "found in the code analysed" in summarize(replace(REPORT, sites=()))
    assert "nothing was analysed" in summarize(replace(REPORT, sites=(), functions_analysed=0))


@pytest.mark.parametrize("word", ["plain", "f:arg0[:]", "it's $HOME", "", "\x1b1", HOSTILE], ids=range(6))
def test_the_shell_reads_a_quoted_word_back(word: str) -> None:
    assert quote(word).isprintable()
    assert subprocess.check_output(["bash", "-c", f"printf %s {quote(word)}"]) == os.fsencode(word)


def test_json_has_every_field() -> None:
    document = json.loads(to_json(REPORT))
    site = document["sites"][0]
    for kind, value in [
        (Report, document),
        (Site, site),
        (Step, site["path"][0]),
        (Extent, site["extent"]),
        (Assumption, document["assumptions"][0]),
        (Escape, document["escapes"][0]),
    ]:
        assert {field.name for field in fields(kind)} <= value.keys()
    assert (document["version"], document["exit_status"]) == (1, 1)
    assert (site["address"], site["path"][0]["address"]) == ("0x1a2b", "0x1a20")
    assert (document["counts"]["hardened"], document["counts"]["remaining"]) == (2, 1)


def test_json_is_ascii_and_keeps_odd_names() -> None:
    text = to_json(replace(REPORT, input=HOSTILE))
    assert text.isascii()
    assert json.loads(text)["input"] == HOSTILE


class Terminal(io.StringIO):
    def isatty(self) -> bool:
        return True


def shown(stream: io.StringIO, *seconds: float) -> str:
    progress = ProgressLine(stream, iter((0, *seconds)).__next__)
    for done in range(len(seconds)):
        progress("analysing", done, 9)
    progress.close()
    return stream.getvalue()


def test_progress(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("TERM", "xterm")
    assert shown(Terminal(), 0.5, 1) == shown(io.StringIO(), 1, 9) == ""
    assert shown(Terminal(), 1, 3) == "\r\x1b[Kvectbin: analysing 1/9 (3 s)\r\x1b[K"
    assert shown(io.StringIO(), 16, 17, 40) == "vectbin: analysing 0/9 (16 s)\nvectbin: analysing 2/9 (40 s)\n"
