"""What release b31c4e5 wrote still opens.

`released/` has the policy (from `vectbin policy`) and the baseline that it wrote for `subject.s`, and the manifest that
it read. No binary is committed, so `hardened.json` holds as text what that release put into its output: the descriptor
and the code, the patches, and the notes. Where git has the release, it is also run. Never write these files anew.
"""

import json
import os
import shutil
import subprocess
import sys
import zlib
from dataclasses import replace
from pathlib import Path

import pytest

import vectbin
from tools import cpu
from vectbin.analysis.domain.roots import Kind
from vectbin.elf.layout import MAX_DATA_SIZE, Addition, plan_layout
from vectbin.elf.read import load
from vectbin.elf.record import embed
from vectbin.elf.write import build
from vectbin.emit import descriptor
from vectbin.record.read import read_record
from vectbin.record.schema import ROOT_KINDS
from vectbin.regression.baseline import read_baseline

RELEASE = "b31c4e5"
TESTS = Path(__file__).parent
LINKING = "-Wl,--build-id=0x0123456789abcdef,-Ttext=0x4000,--section-start=.rodata=0x8000,--section-start=.top=0x20000"
SITES = [("substitute", "load", "hardened"), ("chase", "load", "remaining")]


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    shutil.copytree(TESTS / "released", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    subprocess.run(["gcc", "-shared", "-nostdlib", "-s", LINKING, "-o", "subject.so", "subject.s"], check=True)


def listed(sites):
    return [(site.function, site.kind, site.status) for site in sites]


def check_opens(path):
    report, image = vectbin.scan(path), load(path)
    assert (report.rescan.confirmed, report.rescan.unexpected, listed(report.sites)) == (1, 0, SITES[1:])
    assert report.targets == descriptor.targets_of(image.data) == ("avx512", "avx2")
    record = read_record(image)
    assert listed(record.sites) == SITES
    assert all(site.ranges for target in record.targets for site in record.hardened_sites(target))
    with pytest.raises(vectbin.InputError, match="already hardened"):
        vectbin.harden(path)


def test_the_policy():
    assert listed(vectbin.harden("subject.so", policy="policy.toml").sites) == SITES


def test_the_manifest_and_the_baseline():
    assert listed(read_baseline(Path("manifest.baseline.json"))["subject"].sites) == SITES
    (result,) = vectbin.regress("manifest.toml").files
    outcomes = {item.name: item.outcome for item in result.items}
    skipped = {name for name, outcome in outcomes.items() if outcome != "passed"}
    assert outcomes["sites"] == "passed" and skipped == (set() if cpu.has_avx512() else {"run [avx512]"})


def test_what_it_put_into_a_hardened_file():
    parts, image = json.loads(Path("hardened.json").read_text()), load("subject.so")
    at = parts["code_address"]
    layout = replace(plan_layout(image), data_address=at - MAX_DATA_SIZE, code_address=at)
    code = bytes.fromhex(parts["descriptor"] + "".join(parts["code"]))
    patches = {int(address, 16): bytes.fromhex(patch) for address, patch in parts["patches"].items()}
    data = build(image, layout, Addition(code, patches, [], parts["startup"], data_size=parts["data_size"]))
    data = embed(data, zlib.compress(json.dumps(parts["record"]).encode()))
    assert all(bytes.fromhex(note) in data for note in parts["note_types_and_owners"])
    Path("hardened.so").write_bytes(data)
    check_opens("hardened.so")


def test_a_file_that_the_release_itself_hardens():
    archive = subprocess.run(["git", "archive", RELEASE, "vectbin", "stubs"], cwd=TESTS.parent, capture_output=True)
    if archive.returncode:
        pytest.skip("this checkout lacks the release's commit")
    Path("release").mkdir()
    subprocess.run(["tar", "-xC", "release"], input=archive.stdout, check=True)
    # Only the release has `vectbin.job`, so today's code cannot stand in for it unnoticed.
    script = "import vectbin.job, vectbin.cli; vectbin.cli.main()"
    words = ["harden", "subject.so", "-o", "hardened.so", "--policy", "policy.toml", "--target", "avx512,avx2"]
    subprocess.run([sys.executable, "-c", script, *words], env=os.environ | {"PYTHONPATH": "release"}, check=True)
    check_opens("hardened.so")


def test_the_numbers_of_a_record_keep_their_meaning():
    released = "NUMBER FRAME STACK IMAGE FIXED BOUND RESOLVED IMPORT THREAD HEAP UNKNOWN INPUT"
    assert " ".join(kind.name for kind in ROOT_KINDS[:12]) == released
    assert sorted(ROOT_KINDS) == list(Kind)
