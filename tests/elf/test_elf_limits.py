"""Input past a limit, packed or damaged is refused with its cause, and an interrupted write leaves nothing."""

import os
import random
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support import build
from tools import mutations
from vectbin.cfg.runtimes import Runtimes, check_whole_file
from vectbin.elf import limits
from vectbin.elf.headers import Headers
from vectbin.elf.read import load, parse
from vectbin.errors import InputError
from vectbin.support import output_files


@pytest.fixture(scope="module")
def library(tmp_path_factory: pytest.TempPathFactory) -> Path:
    source = "static int a, b; int *p[] = {&a, &b, &a, &b}; int f(void) { return a; } int g(void) { return b; }"
    return build.shared_library(
        tmp_path_factory.mktemp("limits") / "a.so", source, flags=["-Wl,-z,pack-relative-relocs"]
    )


@pytest.mark.parametrize("name", ["SEGMENTS", "SECTIONS", "SYMBOLS", "RELOCATIONS", "UNWIND_ENTRIES", "FILE_SIZE"])
def test_a_limit(name: str, library: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(limits, f"MAX_{name}", 1)
    with pytest.raises(InputError, match="the limit of"):
        load(library)


def test_addresses_out_of_reach(library: Path) -> None:
    headers, data = Headers(library.read_bytes()), bytearray(library.read_bytes())
    last = headers.loads[-1]
    at = headers.file.program_offset + headers.programs.index(last) * last.FORMAT.size
    data[at : at + last.FORMAT.size] = replace(last, size=1 << 31).pack()
    with pytest.raises(InputError, match="2,048 MiB of addresses, past the limit of 1,792"):
        parse(library, bytes(data))


def test_packed_code(tmp_path: Path) -> None:
    noise = ",".join(map(str, random.Random(1).randbytes(20_000)))
    source = f".globl _start; _start: ret; .byte {noise}"
    with pytest.raises(InputError, match="seems packed"):
        load(build.program(tmp_path / "packed", source, language="asm", flags=["-nostdlib", "-static"]))
    source = build.asm_function("f", "ret") + f".byte {noise}"
    assert load(build.shared_library(tmp_path / "tables.so", source, language="asm")).frames


def test_code_that_its_runtime_cannot_follow_is_not_copied(tmp_path: Path) -> None:
    code = (
        ".globl go, caml_a__code_begin, ml, caml_a__code_end; go: ret; caml_a__code_begin: ml: ret; caml_a__code_end:"
    )
    for ending, stuck in (("", {"ml"}), ('.section .gopclntab, "a"; .byte 0', {"go", "ml"})):
        image = load(
            build.shared_library(tmp_path / "a.so", f"{code}\n{build.asm_function('c', 'ret')}{ending}", language="asm")
        )
        functions = {symbol.name: symbol.address for symbol in image.symbols if len(symbol.name) <= 2}
        assert {name for name, address in functions.items() if Runtimes(image).objection(address)} == stuck
    with pytest.raises(InputError, match="written in Go"):
        check_whole_file(image)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_during_the_write(number: int, tmp_path: Path) -> None:
    try:
        os.close(os.open(tmp_path, os.O_WRONLY | os.O_TMPFILE))
    except OSError:
        pytest.skip("this file system has no unnamed files")
    (tmp_path / "out").write_bytes(b"old")
    script = f"""
import os, signal, sys
from vectbin.support.output_files import write_atomically
signal.signal(signal.SIGINT, signal.default_int_handler)
os.fsync = lambda _: signal.raise_signal({number:d})
write_atomically(sys.argv[1], b"new", 0o644)
"""
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "out"], capture_output=True).returncode == -number
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_a_file_system_with_no_unnamed_files(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(output_files, "_open_unnamed", lambda _: None)
    output_files.write_atomically(tmp_path / "out", b"old", 0o644)
    monkeypatch.setattr(os, "fsync", lambda _: os.write(os.open("/dev/full", os.O_WRONLY), b"new"))
    with pytest.raises(InputError, match="No space left"):
        output_files.write_atomically(tmp_path / "out", b"new", 0o644)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_mutations_of_the_corpus(tmp_path: Path) -> None:
    judged = {seed: mutations.judge(data, words) for seed, data, words in mutations.trials(tmp_path, range(6))}
    assert {seed: fault for seed, (_, fault) in judged.items() if fault} == {}


def test_the_mutation_run_sees_faults(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(mutations, "WALL_SECONDS", 1)
    faults = {
        "status 3": lambda _: 3,
        "status 2": lambda words: Path(words[3]).write_bytes(b"pa"),
        "status 1": lambda _: bytes(2 * mutations.MEMORY),
        "SIGKILL": lambda _: signal.raise_signal(signal.SIGKILL),
        "SIGALRM": lambda _: signal.pause(),
    }
    for expected, run in faults.items():
        ending, fault = mutations.judge(b"", [], run)
        assert ending == expected and fault
