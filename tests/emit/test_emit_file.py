"""What hardening keeps of a file, and when it writes none."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import vectbin
from tests.emit.subjects import C_TABLE, CALLER, LOOKUP, Pair, asm_library, harden
from tests.support import build
from tests.support.build import asm_function
from tests.support.macros import break_macro
from vectbin.codegen.rewritten import Rewritten
from vectbin.driver import compile_function
from vectbin.emit.copy import Copy
from vectbin.emit.trampolines import Trampoline
from vectbin.emit.writer import lay_out
from vectbin.errors import InternalError

_SOURCE = """
#include <stdlib.h>
unsigned mixed[1024];
unsigned f(unsigned long s, unsigned long mode) {
    if (mode > 99) abort();
    return table[s & 255] ^ table[s >> 8 & 255] ^ mixed[s >> 16 & 1023] ^ mixed[s >> 32 & 1023];
}
unsigned g(unsigned long s, const short *t) { return t[s & 63] + t[s >> 6 & 63] + f(s >> 3, 0); }
"""
_SECRETS = ("f:arg0", "g:arg0")


@pytest.fixture(scope="module", params=["bfd", "lld"])
def pair(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Pair:
    folder = tmp_path_factory.mktemp("file")
    (folder / "versions").write_text("V1 { global: f; mixed; local: *; }; V2 { global: g; } V1;")
    flags = ["-O2", "-fcf-protection", "-nostartfiles", f"-fuse-ld={request.param}"]
    flags += [f"-Wl,-z,relro,-z,now,-z,noexecstack,--build-id,--version-script={folder}/versions"]
    library = build.shared_library(folder / "libsubject.so", C_TABLE + _SOURCE, flags=flags)
    library.chmod(0o750)
    before = library.read_bytes(), library.stat().st_mtime_ns
    hardened = harden(library, _SECRETS)
    hardened.assert_all_hardened()
    assert (library.read_bytes(), library.stat().st_mtime_ns) == before, "the input was changed"
    return hardened


def _readelf(option: str, pattern: str, file: Path) -> list[str]:
    result = subprocess.run(["readelf", "-W", option, file], capture_output=True, text=True, check=True)
    assert result.stderr == ""
    return re.findall(pattern, result.stdout)


@pytest.mark.parametrize(
    ("option", "pattern"),
    [
        ("-d", r"\(SONAME\).*"),
        ("-d", r"\(NEEDED\).*"),
        ("-d", r"\(FLAGS.*NOW"),
        ("--dyn-syms", r"\w+@+\S+"),
        ("-V", r"Name: \S+"),
        ("-l", r"GNU_RELRO +\S+ (.*)"),
        ("-l", r"GNU_STACK.* RW .*"),
        ("-l", r"GNU_PROPERTY"),
        ("-n", r"x86 feature: IBT, SHSTK"),
    ],
)
def test_is_kept(option: str, pattern: str, pair: Pair) -> None:
    assert _readelf(option, pattern, pair.hardened) == _readelf(option, pattern, pair.original) != []


def test_the_mode_is_kept(pair: Pair) -> None:
    assert pair.hardened.stat().st_mode & 0o7777 == 0o750


def test_no_code_is_writable(pair: Pair) -> None:
    permissions = _readelf("-l", r"LOAD.* ([R ][W ][E ]) 0x", pair.hardened)
    assert permissions.count("R E") == 2 and "RWE" not in permissions
    assert _readelf("-d", "TEXTREL", pair.hardened) == []


def test_an_older_cpu_is_told_why(pair: Pair) -> None:
    caller = build.program(pair.original.with_name("caller"), CALLER, libraries=[pair.original])
    command = ["qemu-x86_64", "-cpu", "Nehalem", "-E", f"LD_LIBRARY_PATH={pair.hardened.parent}", str(caller)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (127, "")
    assert "libsubject.so was hardened by vectbin and needs AVX2" in result.stderr


def test_two_runs_give_the_same_bytes(tmp_path: Path) -> None:
    pair = harden(build.shared_library(tmp_path / "liba.so", C_TABLE + _SOURCE), _SECRETS)
    seed = "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1"
    environment = {**os.environ, "PYTHONHASHSEED": seed, "PYTHONPATH": str(Path(vectbin.__file__).parents[1])}
    options = [*(f"--secret={secret}" for secret in _SECRETS), "-o", str(tmp_path / "again")]
    subprocess.run([sys.executable, "-m", "vectbin", "harden", pair.original, *options], env=environment, check=True)
    assert (tmp_path / "again").read_bytes() == pair.hardened.read_bytes()


def _assert_second_scan_fails(folder: Path, message: str) -> None:
    library = asm_library(folder, asm_function("f", f"{LOOKUP}; ret"))
    before = set(folder.iterdir())
    with pytest.raises(InternalError, match=f"the second scan found {message}"):
        vectbin.harden(library, folder / "output", secrets=["f:arg0"], report=folder / "report.json")
    assert set(folder.iterdir()) == before


def test_the_second_scan_catches_a_missing_trampoline(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(Trampoline, "patches", lambda *_: {})
    _assert_second_scan_fails(tmp_path, "a secret load in the hardened site")


def test_the_second_scan_catches_a_load_that_is_put_back(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    def without_stubs(rewritten: Rewritten, *rest) -> Copy:
        return lay_out(Rewritten(rewritten.function, rewritten.live, rewritten.free), *rest)

    monkeypatch.setattr(compile_function, "lay_out", without_stubs)
    _assert_second_scan_fails(tmp_path, "a secret load in the hardened site")


@pytest.mark.parametrize(
    ("leak", "channel"),
    [
        ("movzx ecx, al; mov cl, [rsp+rcx]", "load"),
        ("movzx ecx, al; mov byte ptr [rsp+rcx-512], 0", "store"),
        ("mov ecx, eax; jrcxz 3f; nop; 3:", "branch"),
        ("div ecx", "division"),
        ("kxnorw k1, k1, k1; vpgatherdd zmm30 {k1}, [rsp+zmm16]", "load"),
        ("kmovw k1, eax; vmovdqu32 zmm30 {k1}, [rsp]", "mask"),
    ],
)
def test_the_second_scan_catches_a_leaking_stub(
    leak: str, channel: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    take = "vmovd \\out, xmm\\results"
    break_macro(monkeypatch, take, f"{take}; {leak}")
    _assert_second_scan_fails(tmp_path, f"a secret {channel} in the code added")


def test_a_leaking_stub_in_a_leaking_function_is_not_called_hardened(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    library = asm_library(tmp_path, asm_function("f", f"{LOOKUP}; test eax, eax; jz 7f; fld1; 7: ret"))
    assert len(vectbin.harden(library, tmp_path / "sound", secrets=["f:arg0"]).hardened) == 1
    take = "vmovd \\out, xmm\\results"
    break_macro(monkeypatch, take, f"{take}; div ecx")
    report = vectbin.harden(library, tmp_path / "leaking", secrets=["f:arg0"])
    assert report.hardened == ()
    assert "second scan" in next(site.reason for site in report.remaining if site.kind == "load")
