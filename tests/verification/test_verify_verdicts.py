"""A hardened file passes, and each way of being wrong fails."""

import json
import os

import pytest
from iced_x86 import Decoder

import vectbin
from tests.verification.subjects import TABLE, cipher
from vectbin.cli import main
from vectbin.elf.read import load
from vectbin.emit.descriptor import supported
from vectbin.options import TARGETS
from vectbin.record.read import read_record

OPTIONS = ["--function", "encrypt", "--secret", "two_lookups:arg0[0:2]"]


@pytest.fixture(scope="module")
def hardened(original, best_target):
    policy = {"functions": ["encrypt", "in_one_mode"], "secrets": ["two_lookups:arg0[0:2]"]}
    return vectbin.harden(original, **policy, targets=best_target, batch=False).output


def test_hardened_file_passes_with_no_compiler_in_reach(original, hardened, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert main(["verify", str(original), str(hardened), *OPTIONS, "--report", str(tmp_path / "r.json")]) == 0
    document = json.loads((tmp_path / "r.json").read_text())
    assert (document["version"], document["exit_status"]) == (1, 0)
    sites = {hex(site.address) for site in vectbin.scan(original, functions=["encrypt", "two_lookups"]).sites}
    assert {leak["address"] for check in document["checks"] for leak in check["original_leaks"]} == sites
    assert [site["function"] for site in document["unreached"]] == ["in_one_mode"]
    assert "Reached 3 of 4 hardened sites. Never reached:\n  in_one_mode" in capsys.readouterr().out
    with pytest.raises(ChildProcessError):
        os.waitpid(-1, os.WNOHANG | 0x20000000)  # of this thread


def test_original_fails(original, capsys):
    assert main(["verify", str(original), str(original), *OPTIONS]) == 1
    assert "two_lookups: leaks" in capsys.readouterr().out


def test_one_wrong_table_entry_fails(original, best_target, tmp_path, capsys):
    wrong = cipher(tmp_path, [*TABLE[:200], TABLE[200] ^ 1, *TABLE[201:]])
    output = vectbin.harden(wrong, functions=["two_lookups"], targets=best_target).output
    assert main(["verify", str(original), output, "--function", "two_lookups"]) == 1
    assert "differs\n  results   rax is 0x" in capsys.readouterr().out


def test_one_site_put_back_fails(original, hardened, best_target, tmp_path):
    old, new = load(original), load(hardened)
    site = next(site for site in read_record(new).hardened_sites(best_target[0]) if site.function == "encrypt")
    start, end = site.ranges[0][0], site.ranges[-1][1]
    instruction = old.read(site.address, Decoder(64, old.read(site.address, 15)).decode().len)
    data, at = bytearray(new.data), new.headers.offset_of(start)
    data[at : at + end - start] = instruction.ljust(end - start, b"\x90")
    (tmp_path / "put-back.so").write_bytes(data)
    report = vectbin.verify(original, tmp_path / "put-back.so", functions=["encrypt"])
    (check,) = report.checks
    assert (report.exit_status, check.difference) == (1, None)
    assert [(leak.channel, leak.address, leak.origin) for leak in check.leaks] == [("load", start, site.address)]


def test_crash_of_the_hardened_file_is_a_difference(original, hardened, best_target, tmp_path):
    new = load(hardened)
    site = next(site for site in read_record(new).hardened_sites(best_target[0]) if site.function == "encrypt")
    data, at = bytearray(new.data), new.headers.offset_of(site.ranges[0][0])
    data[at] = 0xF4  # hlt
    (tmp_path / "crashing.so").write_bytes(data)
    (check,) = vectbin.verify(original, tmp_path / "crashing.so", functions=["encrypt"]).checks
    assert check.difference.startswith(f"the hardened file crashed with SIGSEGV at {site.ranges[0][0]:#x}")


def test_reaching_no_site_is_no_pass_until_the_policy_gives_the_mode(original, hardened, tmp_path):
    report = vectbin.verify(original, hardened, functions=["in_one_mode"])
    assert (report.exit_status, report.untested) == (1, "no secret-dependent site was reached")
    policy = tmp_path / "policy.toml"
    policy.write_text("version = 1\n" + report.checks[0].remedy.replace("arg1 = 16", "arg1 = 54321"))
    assert vectbin.verify(original, hardened, functions=["in_one_mode"], policy=policy).exit_status == 0


def test_recorded_policy_is_the_default(original, hardened):
    report = vectbin.verify(original, hardened)
    assert {check.subject for check in report.checks} == {"encrypt", "two_lookups", "in_one_mode"}


def test_cpu_without_the_target_is_no_pass(original, hardened, best_target, monkeypatch):
    monkeypatch.setattr("vectbin.emit.descriptor.supported", tuple)
    report = vectbin.verify(original, hardened, functions=["encrypt"])
    assert (report.exit_status, report.checks, report.targets_not_run) == (1, (), tuple(best_target))


def test_files_in_the_wrong_order_are_refused(original, hardened, capsys):
    assert main(["verify", str(hardened), str(original)]) == 2
    assert "give the original first" in capsys.readouterr().err


def test_help_warns_that_code_runs(capsys):
    with pytest.raises(SystemExit):
        main(["verify", "--help"])
    assert "RUNS THE CODE" in capsys.readouterr().out


def test_each_target_is_run_in_turn(original, tmp_path):
    output = vectbin.harden(original, tmp_path / "all.so", functions=["two_lookups"], targets=TARGETS).output
    report = vectbin.verify(original, output)
    assert ([check.target for check in report.checks], report.unreached) == (list(supported()), ())
    assert report.exit_status == 0


@pytest.mark.parametrize("flag", ["silent_stores", "comp_simp"])
def test_channel_is_closed_only_by_its_flag(original, hardened, best_target, tmp_path, flag):
    options = {"functions": ["encrypt"], flag: True}
    assert vectbin.verify(original, hardened, **options).checks[0].verdict == "leaks"
    output = vectbin.harden(original, tmp_path / "closed.so", targets=best_target, **options).output
    assert vectbin.verify(original, output, **options).checks[0].leaks == ()
