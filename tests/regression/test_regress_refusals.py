"""Bad manifests, baselines and options."""

from pathlib import Path

import pytest

from vectbin.cli import main
from vectbin.regression.manifest import read_manifest

GOOD = 'version = 1\n[[file]]\npath = "libfoo.so"\n'


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "m.toml: the version is missing"),
        ("version = 2", "m.toml:1: unknown manifest version 2"),
        ("version = 1", "no file is listed"),
        ('version = 1\n[file]\npath = "a"', "m.toml:2: 'file' is a list of tables"),
        (GOOD + 'secret = ["f:arg0"]', "m.toml:4: unknown key 'secret'; did you mean 'secrets'"),
        (GOOD + 'secrets = ["f"]', "m.toml:4: --secret 'f': expected F:argN"),
        (GOOD + 'functions = "f"', "m.toml:4: 'functions' must be a list"),
        (GOOD + 'targets = ["neon"]', "m.toml:4: unknown target 'neon'"),
        (GOOD + 'name = "../out"', "m.toml:4: give a 'name' of letters"),
        (GOOD + "size_tolerance = 0.1", "m.toml:4: 'size_tolerance' must be at least 1"),
        (GOOD + "verify = false", "m.toml:4: with 'verify = false', a file needs a check"),
        (GOOD + '[[file.check]]\nrun = "echo \'"', "m.toml:5: the command cannot be split"),
        (GOOD + '[[file]]\npath = "other/libfoo.so"', "m.toml:4: two files are named 'libfoo.so'"),
        (GOOD + "[defaults]\ntiming = 1", "m.toml:5: 'timing' must be true or false"),
    ],
)
def test_bad_manifest(text, message, capsys):
    Path("m.toml").write_text(text)
    assert main(["regress", "m.toml"]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("<<<<<<< HEAD", "m.baseline.json:1: not valid JSON"),
        ('{"version": 9}', "unknown baseline version 9"),
        ('{"version": 1, "files": {"a": {"sites": [[1]]}}}', "not a baseline"),
    ],
)
def test_bad_baseline_is_left_alone(text, message, capsys):
    Path("m.toml").write_text(GOOD)
    Path("m.baseline.json").write_text(text)
    assert main(["regress", "m.toml", "--update"]) == 2
    assert message in capsys.readouterr().err
    assert Path("m.baseline.json").read_text() == text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--only", "libfo.so"], "did you mean 'libfoo.so'"),
        (["--junit", "m.toml"], "the same file as the manifest"),
        (["--junit", "libfoo.so"], "the same file as the file libfoo.so"),
        (["--jobs", "0"], "at least 1"),
    ],
)
def test_bad_option(options, message, capsys):
    Path("m.toml").write_text(GOOD)
    assert main(["regress", "m.toml", *options]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_manifest_saved_on_windows(encoding):
    Path("m.toml").write_text(GOOD)
    clean = read_manifest(Path("m.toml"))
    Path("m.toml").write_bytes(GOOD.replace("\n", "\r\n").encode(encoding))
    assert read_manifest(Path("m.toml")) == clean


@pytest.mark.parametrize("name", ["foo.so", "foo.toml"])
def test_input_behind_a_placeholder_is_no_destination(name, capsys):
    Path("m.toml").write_text('version = 1\n[[file]]\nname = "foo"\npath = "{name}.so"\npolicy = "{name}.toml"\n')
    Path(name).write_text("kept")
    assert main(["regress", "m.toml", "--junit", name]) == 2
    assert "the same file as" in capsys.readouterr().err
    assert Path(name).read_text() == "kept"


def test_keeping_beside_the_input_names_the_cause(capsys):
    Path("m.toml").write_text(GOOD)
    Path("libfoo.so").touch()
    assert main(["regress", "m.toml", "--keep", "."]) == 2
    assert "cannot make the folder" in capsys.readouterr().err


def test_kept_output_is_never_an_input(capsys):
    Path("m.toml").write_text('version = 1\n[[file]]\nname = "foo"\npath = "out/foo/hardened/libfoo.so"\n')
    assert main(["regress", "m.toml", "--keep", "out"]) == 2
    assert "the same file as the file foo" in capsys.readouterr().err
