"""`harden --verify`, and the pages that hold its evidence."""

import hashlib
import json
import re
from dataclasses import replace
from pathlib import Path

import pytest

import vectbin
from tests.report.test_report_formats import check_json, github_refusals
from tests.support.build import program
from tests.verification.subjects import cipher
from tests.verification.test_verify_hosts import HOST
from vectbin.cli import main
from vectbin.report import evidence_page
from vectbin.results.assumptions import DECLARED_PUBLIC

EXTRA = """
unsigned no_site(const unsigned char *key) { return key[0] ^ key[1]; }
unsigned wide(const unsigned char *key, const unsigned char *row) { return row[key[0]] + table[key[1]]; }
int puts(const char *);
unsigned both(const unsigned char *key, int mode) { if (mode == 54321) puts((char *)key); return table[key[0]]; }
"""
FORMS = [word for form in ("json", "html", "sarif") for word in ("--report", f"r.{form}")]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return cipher(tmp_path_factory.mktemp("signed"), extra=EXTRA)


@pytest.fixture
def harden(library, best_target, tmp_path, monkeypatch, capsys):
    """Gives the status and the last line, once all forms of the report are seen to agree with them."""

    def run(policy, *options):
        Path("p.toml").write_text(f"version = 1\n{policy}\n")
        words = ["--policy", "p.toml", "--target", *best_target, "--verify", *FORMS, *options]
        status = main(["harden", str(library), "-o", "out.so", *words])
        last, page, log = (
            capsys.readouterr().out.splitlines()[-1],
            Path("r.html").read_text(),
            Path("r.sarif").read_text(),
        )
        assert check_json(Path("r.json").read_text())["exit_status"] == status == last.startswith("FAIL")
        grade = "remaining" if status else "partial" if "not checked" in last else "hardened"
        assert re.findall(r'"verdict (\w*)">(.*?)<', page)[0] == (grade, last)
        assert ("verdict hardened" in page, not json.loads(log)["runs"][0]["results"]) == (not status, not status)
        assert github_refusals(log) == []
        return status, last

    monkeypatch.chdir(tmp_path)
    return run


def test_one_report_holds_the_hashes_the_policy_and_the_evidence(harden):
    policy = 'secret = ["two_lookups:arg0[0:2]"]\npublic = ["two_lookups:arg0[1:2]"]'
    assert harden(policy) == (0, "PASS: 1 check held.")
    document, page = json.loads(Path("r.json").read_text()), Path("r.html").read_text()
    found, digest = document["verification"], hashlib.sha256(Path("out.so").read_bytes()).hexdigest()
    assert (found["hardened"], found["hardened_sha256"], document["output_file"]["sha256"]) == (
        "out.so",
        digest,
        digest,
    )
    assert document["policy"]["lines"] == ["secret: two_lookups:arg0[0:2]", "public: two_lookups:arg0[1:2]"]
    assert [x["detail"] for x in document["assumptions"] if x["rule"] == DECLARED_PUBLIC] == ["two_lookups:arg0[1:2]"]
    (check,), (slowdown,) = found["checks"], found["slowdowns"]
    assert slowdown["instructions"] == check["steps"] / check["original_steps"] > 1
    shown = [digest, *document["policy"]["lines"], f"{slowdown['instructions']:.2f} times", "leaks at 1 place"]
    assert [text for text in shown if text not in page] == []


def test_each_command_is_learned_from_and_then_checked(harden, library, tmp_path):
    """The host opens the original by its own path, and adds a random salt."""
    host = program(tmp_path / "host", HOST, flags=["-O2", "-rdynamic"])
    commands = [f"{host} {library} {ways} two_lookups" for ways in "-r"]
    options = (f"--command={command}" for command in commands)
    assert harden('secret = ["two_lookups:arg0[0:2]"]', *options) == (0, "PASS: 2 checks held.")
    assert [check["subject"] for check in json.loads(Path("r.json").read_text())["verification"]["checks"]] == commands
    assert "rests on what a command showed" in Path("r.html").read_text()


def test_a_site_that_no_check_reached_is_named(harden):
    call = '[[verify.calls]]\nfunction = "in_one_mode"\nvalues = { arg1 = 0 }'
    status, last = harden(f'secret = ["two_lookups:arg0[0:2]", "in_one_mode:arg0[0:1]"]\n{call}')
    assert (status, last) == (0, "PASS: 2 checks held; 1 hardened site not checked.")
    assert re.search(r'id="unreached">.*<pre>in_one_mode \[', Path("r.html").read_text())


@pytest.mark.parametrize(
    ("policy", "last"),
    [
        ('functions = ["no_site"]', "nothing was hardened"),
        ('functions = ["two_lookups"]\n[verify]\ncommand = "true"', "1 inconclusive"),
        ('functions = ["two_lookups"]\n[verify]\nskip = ["two_lookups"]', "nothing was tested"),
        ('secret = ["both:arg0[0:1]"]\n[[verify.calls]]\nfunction = "both"\nvalues = { arg1 = 0 }', "1 remaining site"),
    ],
)
def test_it_fails_and_still_writes(harden, policy, last):
    status, printed = harden(policy)
    assert (status, last in printed, Path("out.so").exists()) == (1, True, True), printed


def test_a_wrong_assertion_is_caught(harden, library):
    site = next(x for x in vectbin.scan(library, secrets=["wide:arg0[0:1]"], targets=["sse2"]).sites)
    assert "with a difference" in harden(f'secret = ["wide:arg0[0:2]"]\ntables = ["{site.address:#x}:16"]')[1]


def test_bad_requests_write_nothing(library, tmp_path):
    (policy := tmp_path / "p.toml").write_text('version = 1\n[verify]\ncommand = "no-such-program"\n')
    options = {"functions": ["no_site"], "report": tmp_path / "r.html", "targets": ["sse2"]}
    with pytest.raises(vectbin.InputError, match="'no-such-program' was not found"):
        vectbin.harden(library, tmp_path / "out", policy=policy, verify=True, **options)
    with pytest.raises(vectbin.InputError, match="no effect without --verify"):
        vectbin.harden(library, tmp_path / "out", timing=True, **options)
    with pytest.raises(vectbin.InputError, match=r"must end in \.json or \.html"):
        vectbin.verify(library, library, report=tmp_path / "r.sarif")
    assert list(tmp_path.iterdir()) == [policy]


def test_the_page_of_verify_shows_each_leak_as_text(library, tmp_path):
    report = vectbin.verify(
        library, library, functions=["two_lookups"], report=[tmp_path / "v.html", tmp_path / "v.json"]
    )
    page, (check,) = (tmp_path / "v.html").read_text(), report.checks
    assert json.loads((tmp_path / "v.json").read_text())["exit_status"] == 1
    assert '"verdict remaining">FAIL' in page and report.hardened_sha256 in page
    assert [f"at {leak.address:#x} in two_lookups" in page for leak in check.leaks] == [True, True]
    tag = "<img src=x>"
    leaks = (replace(check.leaks[0], function=tag),)
    marked = replace(check, subject=tag, leaks=leaks, inputs=(tag,), problem=tag, remedy=tag)
    page = evidence_page.to_html(replace(report, checks=(marked,), notes=(tag,), original=tag, hardened=tag, cpu=tag))
    assert "<img" not in page and page.count("&lt;img") >= 9
