"""Builds Bochs 3.0 from Debian's source package.

Debian 12's binary, version 2.7, will not do: glibc's lazy binding crashes in it, and its
built-in debugger makes it several times slower.
"""

import os
import tempfile
from pathlib import Path

from .errors import EmulatorError
from .host import call

BUILD_NAME = "bochs-3.0-2"
"""The name in the cache. Raise the last number after changing the options or the fixes."""

_SUITE = "trixie"
_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
_OPTIONS = (
    "CXXFLAGS=-O2",
    "--enable-x86-64",
    "--enable-avx",
    "--enable-evex",
    "--enable-pci",
    "--enable-all-optimizations",
    "--with-nogui",
    "--disable-debugger",
    "--disable-docbook",
    "--disable-readline",
    "--disable-plugins",
)
_FIXES = (
    # Gathers and scatters indexed by zmm16-31 raise #UD: EVEX.V' is taken as the index's top bit, then rejected
    # as part of an unused vvvv.
    (
        "cpu/decoder/fetchdecode32.cc",
        b"i->setSibIndex(i->sibIndex() | (vvv & 0x10));",
        b"i->setSibIndex(i->sibIndex() | (vvv & 0x10)); vvv &= 0xf;",
    ),
    # EVEX `vpinsrb` declares a word operand, so its 8-bit displacement is doubled.
    (
        "cpu/decoder/ia_opcodes_evex.def",
        b"VPINSRB_VdqHdqEbIbR, BX_ISA_AVX512_BW, OP_Vdq, OP_Hdq, OP_Ew,",
        b"VPINSRB_VdqHdqEbIbR, BX_ISA_AVX512_BW, OP_Vdq, OP_Hdq, OP_Eb,",
    ),
)


def bochs_program(cache: Path) -> Path:
    """Return the emulator, building it if the cache lacks it."""
    program = cache / BUILD_NAME
    if not program.exists():
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            source = _fetch_source(Path(scratch))
            _apply_fixes(source)
            call("./configure", *_OPTIONS, cwd=source)
            call("make", f"-j{len(os.sched_getaffinity(0))}", "bochs", cwd=source)
            (source / "bochs").rename(program)
    return program


def _fetch_source(scratch: Path) -> Path:
    """Use the host's Debian mirror, with package lists of our own so that the host's stay as they are."""
    mirrors = call("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian").split()
    if not mirrors:
        raise EmulatorError("apt knows no Debian mirror; run apt-get update")
    (scratch / "sources.list").write_text(f"deb-src [signed-by={_KEYRING}] {mirrors[0]} {_SUITE} main\n")
    (scratch / "lists" / "partial").mkdir(parents=True)
    apt = (
        "apt-get",
        f"-oDir::Etc::SourceList={scratch}/sources.list",
        "-oDir::Etc::SourceParts=-",
        f"-oDir::State::Lists={scratch}/lists",
        f"-oDir::Cache={scratch}",
    )
    call(*apt, "update")
    call(*apt, "source", "--download-only", "--tar-only", "bochs", cwd=scratch)
    source = scratch / "source"
    source.mkdir()
    call("tar", "-xf", next(scratch.glob("bochs_*.orig.tar.*")), "--strip-components=1", "-C", source)
    return source


def _apply_fixes(source: Path) -> None:
    for name, wrong, right in _FIXES:
        text = (source / name).read_bytes()
        if text.count(wrong) != 1:
            raise EmulatorError(f"the fix to {name} does not apply to this version of Bochs")
        (source / name).write_bytes(text.replace(wrong, right))
