import json
import os
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest

import vectbin
from vectbin.cli import main
from vectbin.support.output_files import default_output

VECTBIN = [sys.executable, "-m", "vectbin"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("lib/libfoo.so.1", "lib/libfoo.hardened.so.1"),
        ("libfoo-1.2.so.3.0.1d", "libfoo-1.2.hardened.so.3.0.1d"),
        ("foo.so", "foo.hardened.so"),
        ("prog", "prog.hardened"),
        ("a.so.1/my.solver", "a.so.1/my.solver.hardened"),
    ],
)
def test_default_output(name: str, expected: str) -> None:
    assert default_output(Path(name)) == Path(expected)


@pytest.mark.parametrize("option", ["--help", "--version"])
def test_start_up_imports_nothing_heavy(option: str) -> None:
    command = [sys.executable, "-X", "importtime", "-m", "vectbin", option]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "vectbin" in result.stdout
    assert "vectbin.cli" in imported
    assert not imported & {"angr", "lief", "llvmlite", "iced_x86", "vectbin.driver.pipeline"}


@pytest.mark.parametrize("option", ["--help", "--version"])
def test_a_broken_pipe_is_quiet(option: str) -> None:
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([*VECTBIN, option], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (0, b"")


def test_an_interrupt_is_one_line(library: Path) -> None:
    # Opening the pipe returns once vectbin has opened it too, so the signal arrives mid-run.
    os.mkfifo("policy")
    with (
        subprocess.Popen(
            [*VECTBIN, "harden", library, "--policy", "policy"],
            stderr=subprocess.PIPE,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process,
        Path("policy").open("w") as policy,
    ):
        process.send_signal(signal.SIGINT)
        policy.close()
        assert process.communicate(timeout=60)[1] == b"vectbin: interrupted\n"
    assert process.returncode == 130


_INTERRUPTS_AN_IMPORT = """
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
class Finalized:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)
class Finder:
    def find_spec(self, name, *_):
        if name == wanted:
            try:
                Finalized() if how == "finalizer" else signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                raise ImportError(name) if how == "native" else KeyboardInterrupt
wanted, how = sys.argv.pop(1), sys.argv.pop(1)
sys.meta_path.insert(0, Finder())
from vectbin.cli import main
sys.exit(main())
"""


@pytest.mark.parametrize(
    ("module", "how"),
    [("vectbin.cli.interrupts", "plain"), ("vectbin.errors", "plain"), ("argparse", "finalizer"), ("lief", "native")],
)
def test_an_interrupt_during_start_up(module: str, how: str, library: Path) -> None:
    command = [sys.executable, "-c", _INTERRUPTS_AN_IMPORT, module, how, "harden", library]
    result = subprocess.run(command, capture_output=True)
    assert (result.returncode, result.stderr) == (130, b"vectbin: interrupted\n")
    assert list(Path().iterdir()) == [library]


def test_a_policy_that_cannot_be_printed_is_an_error(library: Path) -> None:
    with Path("/dev/full").open("w") as full:
        result = subprocess.run([*VECTBIN, "policy", library], stdout=full, stderr=subprocess.PIPE)
    assert result.returncode == 2 and b"No space left" in result.stderr


def test_an_unexpected_exception_is_one_line(
    monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]
) -> None:
    # No real command line holds a NUL, so nothing expects one in a path.
    command = ["scan", "file", "--policy", "\0"]
    monkeypatch.delenv("VECTBIN_TRACEBACK", raising=False)
    assert main(command) == 3
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("vectbin: internal error: ValueError")
    monkeypatch.setenv("VECTBIN_TRACEBACK", "1")
    assert main(command) == 3
    assert "Traceback" in capsys.readouterr().err


def test_one_string_is_not_taken_for_a_list() -> None:
    with pytest.raises(TypeError, match="list of strings"):
        vectbin.scan("file", functions="look_up")


def test_scan_writes_only_its_report(library: Path, capsys: pytest.CaptureFixture[str]) -> None:
    assert main(["scan", str(library), "--secret", "look_up:arg0[:]", "--report", "r.json"]) == 1
    assert "vectbin harden libtiny.so.1 --secret 'look_up:arg0[:]'" in capsys.readouterr().out
    assert json.loads(Path("r.json").read_text())["counts"]["remaining"] == 2
    assert set(Path().iterdir()) == {library, Path("r.json")}


def test_harden_keeps_the_input_and_its_mode(library: Path) -> None:
    library.chmod(0o550)
    original = library.read_bytes()
    report = vectbin.harden(library, functions=["look_up"], report="r.json")
    assert (report.output, report.exit_status, len(report.hardened)) == ("libtiny.hardened.so.1", 0, 2)
    assert json.loads(Path("r.json").read_text())["output"] == report.output
    assert stat.S_IMODE(Path("libtiny.hardened.so.1").stat().st_mode) == 0o550
    assert library.read_bytes() == original
    with pytest.raises(vectbin.InputError, match="already hardened"):
        vectbin.harden("libtiny.hardened.so.1")


def test_harden_writes_its_output_when_sites_remain(library: Path) -> None:
    assert main(["harden", str(library), "-o", "out", "--function", "look_up", "--function", "store_at"]) == 1
    assert Path("out").read_bytes().startswith(b"\x7fELF")


def test_an_interrupted_harden_writes_nothing(library: Path) -> None:
    def interrupt(stage: str, done: int, total: int) -> None:
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        vectbin.harden(library, functions=["look_up"], report="r.json", progress=interrupt)
    assert list(Path().iterdir()) == [library]
