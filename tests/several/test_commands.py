"""Every command takes several files, and writes all of its outputs or none."""

import json
import shutil
import tomllib
from dataclasses import replace
from pathlib import Path

import pytest

import vectbin
from tests.several.subjects import MAIN, SECRETS, TARGETS, library
from tests.support import build
from vectbin.cli import main
from vectbin.report.sarif import to_sarif


def test_names_are_kept_and_the_reports_list_each_file(report, pair):
    out = pair[0].parent / "out"
    assert [part.output for part in report.files] == [str(out / file.name) for file in pair]
    document = json.loads((out / "report.json").read_text())
    assert [file["name"] for file in document["files"]] == [file.name for file in pair]
    assert {site["file"] for site in document["sites"]} == {file.name for file in pair}
    leaking = replace(report, sites=tuple(replace(site, status="remaining") for site in report.sites))
    (run,) = json.loads(to_sarif(leaking))["runs"]
    located = (result["locations"][0]["physicalLocation"]["artifactLocation"] for result in run["results"])
    assert {(place["index"], Path(place["uri"]).name) for place in located} == {(0, "libfront.so"), (1, "libcore.so")}
    assert (out / "added.s").read_text().count(".ifdef file_") == 2


def test_the_outputs_are_scanned_together(report):
    front, core = (part.output for part in report.files)
    again = vectbin.scan([core, front])
    assert (again.rescan.confirmed, again.exit_status) == (len(report.sites), 0)
    with pytest.raises(vectbin.InputError, match=r"hardened together with libfront\.so"):
        vectbin.scan(core)


def test_verify_passes_and_notices_one_file_that_is_not_hardened(report, pair, tmp_path):
    good = vectbin.verify(pair, pair[0].parent / "out")
    assert (good.exit_status, good.sites, good.unreached) == (0, len(report.sites), ())
    bad = vectbin.verify(pair, [report.files[0].output, pair[1]], secrets=SECRETS)
    assert bad.exit_status == 1
    assert {leak.module for check in bad.checks for leak in check.leaks} == {"libcore.so"}


def test_regress_takes_a_list_of_paths(pair, tmp_path):
    build.program(tmp_path / "main", MAIN, libraries=pair)
    entry = {
        "path": list(map(str, pair)),
        "secrets": SECRETS,
        "targets": TARGETS,
        "command": "./main",
        "must_run": True,
    }
    lines = ["version = 1", "[[file]]", *(f"{key} = {json.dumps(value)}" for key, value in entry.items())]
    (manifest := tmp_path / "m.toml").write_text("\n".join([*lines, "check = [{run = './main', stdin = '12345678'}]"]))
    result = vectbin.regress(manifest, update=True, keep=tmp_path / "kept")
    assert result.exit_status == 0, result.files[0].items
    assert {file.name for file in (tmp_path / "kept/libfront.so/hardened").iterdir()} == {file.name for file in pair}
    sites = json.loads((tmp_path / "m.baseline.json").read_text())["files"]["libfront.so"]["sites"]
    assert {row[3].partition("!")[0] for row in sites} == {file.name for file in pair}


def test_the_printed_policy_gives_the_same_files(pair, tmp_path):
    text = vectbin.infer_policy(pair, tmp_path / "p.toml", functions=["seal"])
    assert [pin.partition("!")[0] for pin in tomllib.loads(text)["build_id"]] == [file.name for file in pair]
    first = vectbin.harden(pair, tmp_path / "a", functions=["seal"], targets=TARGETS)
    second = vectbin.harden(pair, tmp_path / "b", policy=tmp_path / "p.toml", targets=TARGETS)
    assert [part.output_file for part in first.files] == [part.output_file for part in second.files]


@pytest.fixture
def twins(tmp_path, monkeypatch):
    """They have nothing to do with each other, but for one name."""
    monkeypatch.chdir(tmp_path)
    source = "int f(int k) { return box[k & 255]; } int only_%s(const u8 *t, long k) { return t[k]; }"
    return [str(library(Path(), f"lib{name}.so", source % name)) for name in "ab"]


def test_a_name_stands_for_each_file_that_exports_it(twins):
    def found(secret):
        return [site.function for site in vectbin.scan(twins, secrets=[secret], targets=TARGETS).sites]

    assert found("f:arg0") == ["liba.so!f", "libb.so!f"]
    assert found("libb.so!f:arg0") == ["libb.so!f"]


def test_a_file_that_no_entry_point_reaches_is_copied(twins, capsys):
    assert main(["harden", *twins, "-o", "new/out", "--secret", "liba.so!f:arg0", "--target", "sse2"]) == 0
    assert Path("new/out/libb.so").read_bytes() == Path("libb.so").read_bytes()
    summary = capsys.readouterr().out
    assert "libb.so: no entry point leads there" in summary
    assert "vectbin verify liba.so libb.so new/out\n" in summary
    assert vectbin.scan(["new/out/liba.so", "new/out/libb.so"]).exit_status == 0


def test_the_advised_lines_name_their_file(twins):
    (site,) = vectbin.scan(twins, secrets=["only_b:arg1"], targets=TARGETS).sites
    assert site.policy_lines[0] == f'tables = ["libb.so!{site.address:#x}:BYTES"]'
    for line in site.policy_lines:
        Path("p.toml").write_text(f"version = 1\n{line.replace('BYTES', '64').replace('END', '64')}")
        after = vectbin.scan(twins, secrets=["only_b:arg1"], policy="p.toml", targets=TARGETS)
        assert not any(site.reason for site in after.sites), line


def test_a_policy_is_carried_to_files_with_new_names(twins):
    (site,) = vectbin.scan(twins, secrets=["only_b:arg1"], targets=TARGETS).sites
    Path("p.toml").write_text(f'version = 1\ntables = ["libb.so!{site.address:#x}:64"]')
    vectbin.infer_policy(twins, "old.toml", secrets=["only_b:arg1", "libb.so!f:arg0"], policy="p.toml")
    source = "long g(long x) { return x * x / 7; } int f(int k) { return box[k & 255]; }"
    new = [twins[0], library(Path(), "libb-2.so", source + "int only_b(const u8 *t, long k) { return t[k]; }")]
    vectbin.carry_policy(new, "new.toml", policy="old.toml", original=twins)
    report = vectbin.scan(new, policy="new.toml", targets=TARGETS)
    assert [(x.file, x.reason) for x in report.sites] == [("libb-2.so", None)] * 2
    assert site.address not in {x.address for x in report.sites}


REFUSALS = {
    "a missing file": (["libc.so"], "no such file"),
    "one name twice": (["sub/liba.so"], "have the same name"),
    "an unknown name": (["--function", "only_c"], "none of the files defines 'only_c'; did you mean"),
    "a bare address": (["--function", "0x1100"], "put the file's name and '!' before it"),
    "an unknown file": (["--function", "libx.so!f"], "'libx.so' is not among the files"),
    "an assertion on two": (["--owned", "f:arg0[0:4]"], "2 files define 'f'; choose one"),
    "an unused assertion": (["--function", "only_a", "--owned", "only_b:arg0[0:4]"], "no entry point leads into libb"),
    "a late error": (["--function", "f", "--owned", "only_b:arg0[0:4]"], "no entry point leads to that function"),
    "the inputs' folder": (["-o", "."], "is the same file as the input"),
    "a file for a folder": (["-o", "liba.so"], "the output is a folder"),
}


@pytest.mark.parametrize(("words", "message"), REFUSALS.values(), ids=REFUSALS)
def test_a_refusal_leaves_nothing(twins, capsys, words, message):
    Path("sub").mkdir()
    shutil.copy(twins[0], "sub")
    before = sorted(Path().rglob("*"))
    assert main(["harden", "-o", "out", "--target", "sse2", *twins, *words]) == 2
    assert message in capsys.readouterr().err
    assert sorted(Path().rglob("*")) == before
