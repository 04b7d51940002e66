"""A vendor's library through a manifest: its baseline, its next release, and a broken vectbin."""

import hashlib
import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

import vectbin
from tests.support.build import program, shared_library
from tests.verification.subjects import TABLE, cipher
from vectbin.cli import main
from vectbin.emit import assembler
from vectbin.emit.descriptor import supported

CALLER = """
#include <stdio.h>
unsigned two_lookups(const char *);
int main(int count, char **words) { printf("%u\\n", two_lookups(words[1])); return 0; }
"""
STORE = "void mark(const unsigned char *key, unsigned char *out) { out[*(const unsigned short *)key] = 1; %s }"
MANIFEST = f"""
version = 1

[[file]]
name = "cipher"
path = "vendor/libcipher.so.1"
functions = ["two_lookups", "mark"]
targets = ["sse2"]

[[file.check]]
name = "known <answer>"
run = "./caller ab"
stdout = "{TABLE[ord("a")] + 3 * TABLE[ord("b") ^ 0x55]}"
"""


@pytest.fixture(scope="module")
def accepted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("accepted")
    program(folder / "caller", CALLER, libraries=[cipher(folder / "vendor", extra=STORE % "")])
    (folder / "m.toml").write_text(MANIFEST)
    assert vectbin.regress(folder / "m.toml", update=True).exit_status == 0
    return folder


@pytest.fixture(autouse=True)
def project(accepted, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(accepted, tmp_path / "project"))


def edit(name, old, new):
    assert old in Path(name).read_text()
    Path(name).write_text(Path(name).read_text().replace(old, new))


def edit_baseline(change):
    baseline = json.loads(Path("m.baseline.json").read_text())
    baseline["files"]["cipher"] |= change(baseline["files"]["cipher"])
    Path("m.baseline.json").write_text(json.dumps(baseline))


def not_passed(**options):
    report = vectbin.regress("m.toml", **options)
    return {item.name: item for file in report.files for item in file.items if item.outcome != "passed"}


def test_baseline_survives_a_rebuild(capsys):
    cipher(Path("vendor"), extra="int padding(int x) { return x * x; }" + STORE % "", compiler="clang")
    edit("m.toml", "targets", "slowdown_tolerance = 2\ntargets")
    assert main(["regress", "m.toml", "--junit", "results.xml"]) == 0
    assert "2 hardened, 1 remaining; the original is another build" in capsys.readouterr().out
    suite = ElementTree.parse("results.xml").find("testsuite")
    assert (suite.get("failures"), int(suite.get("tests"))) == ("0", len(suite))
    assert "check known <answer> [sse2]" in [case.get("name") for case in suite]


def test_new_site_fails_until_it_is_accepted():
    cipher(Path("vendor"), extra=STORE % "out[300 + 64 * key[1]] = 2; out[999] = table[key[7] >> 1];")
    edit("m.toml", "targets", "slowdown_tolerance = 9\nsize_tolerance = 9\ntargets")
    assert main(["regress", "m.toml", "--junit", "results.xml"]) == 1
    (failure,) = ElementTree.parse("results.xml").iter("failure")
    assert [line.partition(" at ")[0] for line in failure.text.splitlines()[1:]] == [
        "new, remains: store",
        "new, hardened: load",
    ]
    assert not_passed(update=True)["sites"].outcome == "accepted"
    assert not_passed() == {}


@pytest.mark.parametrize(
    ("track", "rebuilt", "first_line"),
    [
        ("all", False, "was hardened, no longer found: load at "),
        ("all", True, "was hardened, no longer found: load at "),
        ("remaining", False, "were hardened, no longer found: 2 sites"),
    ],
)
def test_hardened_sites_that_vanish_from_unchanged_code_fail(track, rebuilt, first_line):
    if rebuilt:
        cipher(Path("vendor"), extra="int padding(int x) { return x * x; }" + STORE % "")
    edit("m.toml", '["two_lookups", "mark"]', f'["mark"]\nverify = false\ntrack = "{track}"')
    sites = not_passed()["sites"]
    assert sites.outcome == "changed"
    assert sites.details[0].startswith(first_line)


def test_hardened_sites_that_the_vendor_removed_are_named_and_pass(capsys):
    answer = MANIFEST.rpartition("stdout = ")[2].strip('"\n')
    shared_library(Path("vendor/libcipher.so.1"), f"int two_lookups(void) {{ return {answer}; }}" + STORE % "")
    assert main(["regress", "m.toml"]) == 0
    assert capsys.readouterr().out.count("was hardened, gone from changed code: load at ") == 2


def test_one_more_page_is_no_change():
    edit_baseline(lambda old: {"size": old["size"] / 1.12})
    assert not_passed() == {}


def test_growth_is_a_change():
    edit_baseline(lambda _: {"size": 1.0, "instructions": {"sse2": 1.0}})
    assert {name: item.outcome for name, item in not_passed().items()} == {"size": "changed", "slowdown": "changed"}


def test_broken_stub_fails_and_is_never_accepted(tmp_path, monkeypatch):
    stubs = shutil.copytree(assembler.STUBS, tmp_path / "stubs")
    for stub in (stubs / "sse2").glob("*.s"):
        stub.write_text(stub.read_text().replace("pcmpeq", "pcmpgt"))
    monkeypatch.setattr(assembler, "STUBS", stubs)
    before = Path("m.baseline.json").read_bytes()
    failed = {name for name, item in not_passed(update=True).items() if "wrong output" in item.message}
    assert failed == {"verify two_lookups [sse2]", "check known <answer> [sse2]"}
    assert Path("m.baseline.json").read_bytes() == before


def test_one_file_does_not_stop_the_others():
    check = '[[file.check]]\nname = "{}"\nrun = "{}"\n'.format
    extra = check("blind", "true") + check("refusing", "./caller ab") + "status = 4\n"
    Path("m.toml").write_text(MANIFEST + extra + '[[file]]\npath = "gone.so"\n')
    messages = {name: item.message for name, item in not_passed(jobs=2).items()}
    assert messages.pop("harden").endswith("gone.so: no such file")
    assert messages == {
        "check blind [sse2]": "with the original, it did not load the library, by LD_LIBRARY_PATH or as {file}",
        "check refusing [sse2]": "with the original, it ended with status 0, not 4",
    }


def test_lacking_cpu_skips_and_keeps_the_figures(monkeypatch):
    assert "sse2" in supported()
    monkeypatch.setattr("vectbin.emit.descriptor.supported", tuple)
    before = Path("m.baseline.json").read_bytes()
    assert {name: item.outcome for name, item in not_passed(update=True).items()} == {"run [sse2]": "skipped"}
    assert Path("m.baseline.json").read_bytes() == before


def test_file_that_was_never_run_fails_if_the_manifest_asks(monkeypatch, capsys):
    monkeypatch.setattr("vectbin.emit.descriptor.supported", tuple)
    assert main(["regress", "m.toml"]) == 0
    assert capsys.readouterr().out.endswith("PASS: 1 file; 1 never run.\n")
    edit("m.toml", "targets", "must_run = true\ntargets")
    assert main(["regress", "m.toml", "--junit", "results.xml"]) == 1
    (error,) = ElementTree.parse("results.xml").iter("error")
    assert "this CPU lacks all of its targets" in error.text


def test_missing_baseline_and_a_limit_on_remaining_sites_fail():
    Path("m.baseline.json").unlink()
    edit("m.toml", "targets", "max_remaining = 0\nverify = false\ntargets")
    assert {name: item.outcome for name, item in not_passed().items()} == {"harden": "failed", "baseline": "changed"}


@pytest.mark.parametrize(
    ("run", "verify", "has_run"),
    [
        ("./caller ab", "false", True),
        ("sh -c './caller ab | cat'", "false", True),
        ("true {file}", "false", False),
        ("env LD_PRELOAD={file} true", "false", False),
        ("true {file}", "true", True),
    ],
)
def test_must_run_needs_a_hardened_site_to_run(run, verify, has_run):
    head = MANIFEST.partition("[[file.check]]")[0]
    Path("m.toml").write_text(f'{head}must_run = true\nverify = {verify}\ncheck = [{{ run = "{run}" }}]\n')
    outcomes = {name: item.outcome for name, item in not_passed().items()}
    assert outcomes == ({} if has_run else {"run [sse2]": "error"})


def test_a_carried_policy_fails_until_it_is_reviewed():
    Path("p.toml").write_text('version = 1\nfunctions = [\n  # REVIEW: was "old": its code changed\n  "mark",\n]\n')
    edit("m.toml", "targets", 'policy = "p.toml"\nverify = false\ntargets')
    item = not_passed(update=True)["policy"]
    assert item.outcome == "failed" and [line.partition("p.toml")[2][:12] for line in item.details] == [":3: # REVIEW"]
    edit("p.toml", "# REVIEW", "# Checked. It said # REVIEW")
    assert not_passed() == {}


def test_owned_bytes_reach_harden():
    edit("m.toml", "targets", 'owned = ["mark:arg1[0:65536]"]\ntargets')
    (file,) = vectbin.regress("m.toml", update=True).files
    assert (file.passed, len(file.report.remaining)) == (True, 0)
    edit("m.toml", "arg1[0:65536]", "arg1[")
    with pytest.raises(vectbin.InputError, match=r"m.toml:\d+: --owned"):
        vectbin.regress("m.toml")


def kept():
    return {str(path.relative_to("out")): path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}


def test_kept_reports_name_the_kept_output():
    (file,) = vectbin.regress("m.toml", keep="out").files
    files, output = kept(), Path("out/cipher/hardened/libcipher.so.1").absolute()
    assert set(files) == {"cipher/hardened/libcipher.so.1", "cipher/report.json", "cipher/verify.json"}
    report, verification = (json.loads(files[f"cipher/{name}.json"]) for name in ("report", "verify"))
    assert {file.report.output, file.verification.hardened, report["output"], verification["hardened"]} == {str(output)}
    assert verification["hardened_sha256"] == hashlib.sha256(output.read_bytes()).hexdigest()
    assert output.stat().st_mode == Path("vendor/libcipher.so.1").stat().st_mode

    edit("m.toml", "targets", "verify = false\ntargets")
    vectbin.regress("m.toml", keep="out")
    assert set(kept()) == set(files) - {"cipher/verify.json"}


@pytest.mark.parametrize("trouble", ["interrupt", "junit", "verify"])
def test_failed_run_leaves_the_kept_files_as_they_were(trouble):
    for name in ("hardened/libcipher.so.1", "report.json", "verify.json"):
        Path("out/cipher", name).parent.mkdir(parents=True, exist_ok=True)
        Path("out/cipher", name).write_text("earlier")
    before = kept()

    def after_the_file(stage, done, total):
        if done and trouble == "interrupt":
            raise KeyboardInterrupt
        Path("results.xml").mkdir(exist_ok=True)

    if trouble == "verify":
        edit("m.toml", "targets", 'command = "no-such-program"\ntargets')
        assert "was not found" in not_passed(keep="out")["verify"].message
    else:
        with pytest.raises(KeyboardInterrupt if trouble == "interrupt" else vectbin.InputError):
            vectbin.regress("m.toml", keep="out", junit="results.xml", progress=after_the_file)
    assert kept() == before
