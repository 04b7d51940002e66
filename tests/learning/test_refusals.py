"""A command or a fact that will not do gets one line, and nothing is written."""

import shlex
from pathlib import Path

import pytest

import vectbin
from tests.learning.conftest import SECRET
from vectbin.cli import main
from vectbin.driver import pipeline
from vectbin.verification.tracer import ptrace


@pytest.fixture
def refusal(sample, tmp_path, capsys):
    def run(command, *options, secret=("--secret", SECRET)):
        output, command = tmp_path / "out.so", command if isinstance(command, str) else shlex.join(command)
        assert main(["harden", str(sample.library), *secret, "--command", command, "-o", str(output), *options]) == 2
        assert not output.exists()
        (line,) = capsys.readouterr().err.splitlines()
        return line

    return run


@pytest.mark.parametrize(
    ("how", "expected"),
    [
        ("fail", "failed with status 3; its output ends: first line | the self-test \\x1b[31mfailed"),
        ("crash", "crashed with SIGABRT"),
        (
            "unloaded",
            "never loaded libsample.so (it must find it through LD_LIBRARY_PATH or {file}); its output ends: no",
        ),
        ("keyless", "never called set_key"),
    ],
)
def test_a_run_that_shows_nothing(sample, refusal, how, expected):
    assert expected in refusal(sample.command(how))


def test_a_secret_that_nothing_reads(sample, refusal):
    assert "passed no secret there" in refusal(sample.command(), secret=("--secret", "set_key:arg1[100:108]"))


def test_a_command_that_cannot_start(sample, refusal, tmp_path):
    assert "'./absent' was not found" in refusal("./absent --selftest")
    assert "cannot be split" in refusal("app 'open")
    assert "name that with --secret" in refusal(sample.command(), secret=())
    assert "above 0" in refusal(sample.command(), "--time-limit", "nan")


def test_a_command_that_hangs_leaves_no_process(sample, refusal, tmp_path, monkeypatch):
    monkeypatch.setattr("vectbin.learning.api._RUN_SECONDS", 2)
    monkeypatch.setattr("vectbin.learning.api._LEAST_SECONDS", 2)
    note = tmp_path / "processes"
    note.touch()
    assert "did not finish within 2 s" in refusal(sample.command("hang", "box_encrypt", "01234567", note))
    assert not [number for number in note.read_text().split() if _is_running(number)]


def _is_running(number):
    status = Path("/proc", number, "stat")
    return status.exists() and status.read_text().rpartition(")")[2].split()[0] != "Z"


def test_where_tracing_is_forbidden(sample, refusal, monkeypatch):
    message = "this system does not allow ptrace: Operation not permitted"
    monkeypatch.setattr(ptrace, "_HOST", ("sh", "-c", f"echo {message} >&2; exit 1"))
    assert "--cap-add=SYS_PTRACE" in refusal(sample.command())


def test_a_wrong_output_is_caught_by_the_command(sample, tmp_path, monkeypatch):
    def spoiled(*arguments):
        done = right(*arguments)
        return done._replace(data=done.data.replace(box, bytes(64)))

    right, data = pipeline.harden_image, sample.library.read_bytes()
    box = data[(start := data.index(bytes([3, 1, 5, 0, 10, 30]))) : start + 64]
    monkeypatch.setattr(pipeline, "harden_image", spoiled)
    with pytest.raises(vectbin.InternalError, match="something else with the output in place"):
        sample.harden(tmp_path / "out.so", sample.command())
    assert not (tmp_path / "out.so").exists()


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("seen 0x1100", "expected one of entry, relay"),
        ("call 0x1100", "expected a line like 'call 0x1a2b -> 0x3c40'"),
        ("call set_key -> 0x1100", "'set_key' is not a 0x address"),
        ("call 0x1100 -> absent", "absent"),
        ("loop 0x1100 <= many", "expected a line like"),
        ("reached 0xfffffff", "outside the file's code"),
        ("secret set_key", "expected F:argN"),
        ("relay set_key", "no 'secret' line"),
    ],
)
def test_a_bad_fact(sample, tmp_path, line, expected):
    (tmp_path / "p.toml").write_text(f'version = 1\nsecret = ["{SECRET}"]\nlearned = [\n"{line}"]')
    with pytest.raises(vectbin.InputError, match=r"p\.toml:4: learned") as error:
        vectbin.scan(sample.library, policy=tmp_path / "p.toml")
    assert expected in str(error.value)
