"""One secret and one command: what is hardened, what is reported, and the policy that repeats it."""

import json
import os
import shlex
import subprocess
from pathlib import Path

import pytest

import vectbin
from tests.learning.conftest import SECRET, build_library
from tests.support.build import program, shared_library
from vectbin.cli import main
from vectbin.driver.compile_function import FunctionCompiler
from vectbin.report.summary import summarize

STATE = "secret box_encrypt:arg0[4:12]"


def printed(command, folder):
    environment = os.environ | {"LD_LIBRARY_PATH": str(folder)}
    return subprocess.run(command, env=environment, capture_output=True, check=True).stdout


@pytest.fixture(scope="module")
def report(sample):
    return sample.harden(sample.library.parent / "out" / "libsample.so", sample.command())


@pytest.fixture(scope="module")
def policy(sample):
    path = sample.library.with_name("learned.toml")
    vectbin.infer_policy(sample.library, path, secrets=[SECRET], commands=[sample.command()])
    return path


def test_the_cipher_that_ran_is_hardened_with_its_other_routine(report):
    assert {site.function for site in report.hardened} == {"box_rounds", "box_portable"}
    assert report.exit_status == 0


def test_the_first_line_counts_what_was_not_exercised(report):
    assert {site.function for site in report.not_exercised} == {"set_key", "encipher"}
    assert summarize(report).splitlines()[0].endswith("2 sites hardened, 0 remaining; 2 not exercised")


@pytest.mark.parametrize("use", [("portable", "box_encrypt"), ("once", "unused_encrypt"), ("once", "noisy_encrypt")])
def test_a_caller_that_no_run_saw_gets_the_right_result(sample, report, use):
    for command in (sample.command(*use, key) for key in ("1234wxyz", "@@ZZ~~  ")):
        assert printed(command, Path(report.output).parent) == printed(command, sample.library.parent)


def test_the_policy_rebuilds_the_same_bytes_without_a_run(sample, report, policy, tmp_path):
    again = vectbin.harden(sample.library, tmp_path / "again.so", policy=policy, targets=["sse2"])
    assert again.output_file == report.output_file


def test_the_facts_do_not_depend_on_the_key(sample, policy):
    command = sample.command("once", "box_encrypt", "QRSTUVWX")
    assert vectbin.infer_policy(sample.library, secrets=[SECRET], commands=[command]) == policy.read_text()


def test_a_scan_of_the_output_has_the_same_scope(report):
    for secrets in ([], [SECRET]):
        again = vectbin.scan(report.output, secrets=secrets)
        assert (again.rescan.confirmed, again.remaining, len(again.not_exercised)) == (2, (), 2)


def test_a_leak_that_the_run_showed_remains_if_the_facts_no_longer_lead_to_it(sample, policy, tmp_path):
    lines = [line for line in policy.read_text().splitlines() if '"secret box_encrypt' not in line]
    (tmp_path / "p.toml").write_text("\n".join(lines))
    (site,) = vectbin.scan(sample.library, policy=tmp_path / "p.toml", targets=["sse2"]).sites
    assert (site.function, site.method, site.rank) == ("box_rounds", None, "reached")


def test_a_function_that_a_run_did_not_see_leaves_a_site(sample, policy, tmp_path):
    (tmp_path / "p.toml").write_text(policy.read_text().replace("learned = [", 'learned = ["unseen set_key",'))
    sites = vectbin.scan(sample.library, policy=tmp_path / "p.toml", targets=["sse2"]).sites
    assert [site.function for site in sites if "lost sight" in (site.reason or "")] == ["set_key"]


def test_both_sides_of_a_secret_branch_count_and_what_remains_is_ranked(sample, tmp_path):
    report = sample.harden(tmp_path / "out.so", sample.command("once", "noisy_encrypt"), report=tmp_path / "r.json")
    sites = {site["kind"]: site for site in json.loads((tmp_path / "r.json").read_text())["sites"]}
    assert report.exit_status == 1
    assert sites["load"]["status"] == "hardened"  # which the driver's key never runs
    assert sites["branch"]["rank"] == "confirmed"
    assert {"taken", "not taken"} == {x.partition("gave ")[2] for x in sites["branch"]["observed"].split("; ")}
    assert "1 confirmed, 0 reached, 0 possible" in summarize(report)
    assert "a policy can declassify it" in summarize(report)


@pytest.mark.parametrize("how", ["thread", "fork", "shell"])
def test_any_host_will_do(sample, how):
    shell = ["sh", "-c", f"true; {shlex.join(sample.command())} | cat"]
    assert STATE in sample.learned(shell if how == "shell" else sample.command(how))


def test_new_code_is_followed_again_after_a_run_has_gone_on_natively(sample, monkeypatch):
    monkeypatch.setattr("vectbin.learning.runs._WHOLE_SECONDS", 0)
    monkeypatch.setattr("vectbin.learning.tracing._LEAST_STEPS", 1)
    monkeypatch.setattr("vectbin.learning.tracing._STALE_STEPS", 1)
    assert {"unseen encipher", STATE, "secret look_up:arg0[0:1]"} <= set(sample.learned(sample.command("often")))


def test_a_key_is_followed_through_the_loops_that_count_it(sample):
    assert STATE in sample.learned(sample.command("counting_setkey"))


def test_what_is_declassified_is_not_followed(sample, tmp_path):
    (tmp_path / "p.toml").write_text('version = 1\ndeclassify = ["box_encrypt:arg1[0:1]"]')
    lines = sample.learned(sample.command("reuse"), policy=tmp_path / "p.toml")
    assert STATE in lines
    assert not [line for line in lines if "look_up" in line]


def test_two_files_that_only_a_pointer_links(tmp_path):
    cipher = """static const char t[16] = {3, 1, 4, 1, 5};
    void init(int *s, int k) { *s = k; } int f(int *s) { return t[*s & 15]; }"""
    mode = "int run(int (*f)(int *), int *s) { return f(s) * 3; }"
    files = [shared_library(tmp_path / name, source) for name, source in (("a.so", cipher), ("b.so", mode))]
    source = "int f(int *), run(), s; void init(int *, int); int main() { init(&s, 2); return run(f, &s) != 12; }"
    command = [str(program(tmp_path / "app", source, libraries=files, flags=["-std=gnu17"]))]
    report = vectbin.harden(files, tmp_path / "out", secrets=["init:arg1"], commands=[command], targets=["sse2"])
    assert [(site.file, site.function, site.status) for site in report.sites] == [("a.so", "f", "hardened")]
    assert "-> a.so!" in report.policy.text
    assert vectbin.scan([tmp_path / "out" / file.name for file in files]).rescan.confirmed == 1


def test_the_facts_carry_to_a_new_release(sample, policy, tmp_path):
    new = build_library(tmp_path, "-DNEXT_RELEASE")
    carried = vectbin.carry_policy(new, policy=policy, original=sample.library)
    fresh = vectbin.infer_policy(new, secrets=[SECRET], commands=[sample.command()])
    assert fresh != policy.read_text()
    assert (carried.text, carried.reviews) == (fresh, ())


def test_facts_about_changed_code_need_review(sample, policy, tmp_path):
    carried = vectbin.carry_policy(build_library(tmp_path, "-O1"), policy=policy, original=sample.library)
    assert any(x.entry == STATE and "learn again" in x.why for x in carried.reviews)


def test_regress_learns(sample, tmp_path):
    (tmp_path / "driver").symlink_to(sample.driver)
    command = '["./driver", "once", "box_encrypt"]'
    entry = f'path = "{sample.library}"\nsecrets = ["{SECRET}"]\nlearn = {command}\ntargets = ["sse2"]\nverify = false'
    (tmp_path / "m.toml").write_text(f"version = 1\n[[file]]\n{entry}\n[[file.check]]\nrun = {command}")
    result = vectbin.regress(tmp_path / "m.toml", update=True, jobs=1)
    assert (result.exit_status, len(result.files[0].report.hardened)) == (0, 2)


@pytest.mark.parametrize("stage", ["analysing", "rewriting"])
def test_what_the_time_limit_cuts_off_remains(sample, policy, tmp_path, monkeypatch, stage):
    now = [0.0]
    monkeypatch.setattr("vectbin.support.deadline.monotonic", lambda: now[0])

    def progress(name, done, total):
        now[0] += 1000 * (name == stage == "analysing")

    def slowly(*arguments):
        compiled = compile_function(*arguments)
        now[0] += 1000
        return compiled

    compile_function = FunctionCompiler.compile
    monkeypatch.setattr(FunctionCompiler, "compile", slowly)
    options = {"policy": policy, "targets": ["sse2"], "time_limit": 100, "progress": progress}
    report = vectbin.harden(sample.library, tmp_path / "libsample.so", **options)
    # The second of the two functions is the routine that the command does not run.
    left = report.remaining if stage == "analysing" else report.not_exercised
    assert any("time limit" in site.reason for site in left)
    assert len(report.hardened) == (stage == "rewriting")
    assert printed(sample.command(), tmp_path) == printed(sample.command(), sample.library.parent)


def test_the_command_line(sample, capsys):
    arguments = ["scan", str(sample.library), "--secret", SECRET, "--command", shlex.join(sample.command())]
    assert main([*arguments, "--target", "sse2", "--time-limit", "600"]) == 1
    assert "2 can be hardened, 0 would remain; 2 not exercised" in capsys.readouterr().out
