"""The benchmarks of whole files, on a tiny one."""

from tests.support import build
from tools.benchmark.__main__ import main
from tools.benchmark.scale import targets
from tools.benchmark.scale.copies import replicate
from tools.corpus.workspace import run_tool

LOOKUP = "static const char table[256] = {1, 2, 3}; int look(const unsigned char *key) { return table[*key]; }"


def test_each_copy_has_its_own_sites_and_the_output_is_kept(tmp_path):
    (tmp_path / "look.c").write_text(LOOKUP)
    run_tool(["gcc", "-O2", "-fPIC", "-c", tmp_path / "look.c", "-o", tmp_path / "look.o"])
    run_tool(["ar", "rc", tmp_path / "liblook.a", tmp_path / "look.o"])
    library, kept = replicate(tmp_path / "liblook.a", 3, tmp_path), tmp_path / "kept"
    assert main(["files", str(library), "--target=avx2", f"--keep={kept}", f"--output={tmp_path}"]) == 0
    row = (tmp_path / "files.md").read_text().splitlines()[-1]
    assert row.startswith("| liblook-x3.so |")
    assert row.endswith("| 3 | 0 |")
    assert (kept / library.name).exists()


def test_two_targets_are_timed_against_one(tmp_path, monkeypatch):
    library = build.shared_library(tmp_path / "liblook.so", LOOKUP)
    monkeypatch.setattr(targets, "JOBS", {"look": (library, "look")})
    assert main(["targets", "--rounds=1", f"--output={tmp_path}"]) in (0, 1)
    row = next(line for line in (tmp_path / "targets.md").read_text().splitlines() if line.startswith("| look |"))
    assert [float(cell) > 0 for cell in row.split("|")[2:-1]] == [True] * 5


def test_openssl_refuses_a_library_that_it_would_not_load(tmp_path, capsys):
    library = build.shared_library(tmp_path / "liblook.so", LOOKUP)
    assert main(["openssl", str(library), f"--output={tmp_path}"]) == 2
    assert "is not a libcrypto.so.3" in capsys.readouterr().err
