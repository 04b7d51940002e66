"""Bad input gets status 2 and one line, and leaves the folder as it was."""

import os
import shlex
from pathlib import Path

import pytest

from vectbin.cli import main


def snapshot() -> dict[Path, bytes | None]:
    return {path: path.read_bytes() if path.is_file() else None for path in Path().iterdir()}


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("", "required"),
        ("harde LIB", "invalid choice"),
        ("scan", "FILE"),
        ("scan LIB -o out", "unrecognized"),
        ("scan LIB --func look_up", "unrecognized"),
        ("scan LIB --policy p.json --policy p.json", "only once"),
        ("scan LIB --policy absent.toml", "cannot read the policy"),
        ("scan LIB --policy ''", "empty"),
        ("harden ''", "empty"),
        ("harden absent.so", "absent.so"),
        ("harden folder", "folder"),
        ("harden p.json", "ELF"),
        ("harden cut.so", "truncated"),
        ("harden arm.so", "x86-64"),
        ("harden LIB --secret look_up", "expected F:argN"),
        ("harden LIB --secret look_up:arg0[8:4]", "reversed"),
        ("harden LIB --secret lookup:arg0", "did you mean 'look_up'"),
        ("harden LIB --function LOOK_UP", "did you mean 'look_up'?"),
        ("harden LIB --function store", "did you mean 'store_at'"),
        ("harden LIB --function zzzz", "no function named 'zzzz'"),
        ("harden LIB --function exported_table", "is data"),
        ("harden LIB --function puts", "only imports"),
        ("harden LIB --function twin", "2 functions are named 'twin'; give an address: 0x"),
        ("harden LIB --function chosen", "IFUNC"),
        ("harden LIB --function 0x99999999999999999999", "outside the file's code"),
        ("harden LIB --function 'a\nb\x1b[2J\u202e'", r"a\nb\x1b[2J\u202e"),
        ("harden LIB -o LIB", "same file as the input"),
        ("harden LIB -o hard", "same file as the input"),
        ("harden LIB -o soft", "same file as the input"),
        ("harden soft -o folder/../LIB", "same file as the input"),
        ("scan LIB --report soft", "same file as the input"),
        ("harden LIB --policy p.json -o p.json", "same file as the policy"),
        ("scan LIB --policy p.json --report p.json", "same file as the policy"),
        ("harden LIB -o new.json --report ./new.json", "same file as the output"),
        ("harden LIB -o folder", "names a directory"),
        ("harden LIB -o new/", "names a directory"),
        ("harden LIB -o pipe", "not a regular file"),
        ("harden LIB -o loop", "cannot write the output"),
        ("harden LIB -o ''", "empty"),
        ("harden LIB -o absent/out", "cannot write the output"),
        ("harden LIB --report absent/r.json", "cannot write the report"),
        ("harden LIB --report r.txt", "must end in .json, .sarif or .html"),
        ("scan LIB --report r.html --report ./r.html", "same file as the report r.html"),
        ("scan LIB --debug-file absent", "cannot read the debug file"),
        ("scan LIB --debug-file p.json", "with DWARF line tables"),
    ],
)
def test_refusal(library: Path, capfd: pytest.CaptureFixture[str], command: str, cause: str) -> None:
    data = library.read_bytes()
    Path("cut.so").write_bytes(data[:1000])
    Path("arm.so").write_bytes(data[:18] + (183).to_bytes(2, "little") + data[20:])
    Path("p.json").write_text("version = 1\n")
    Path("folder").mkdir()
    Path("hard").hardlink_to(library)
    Path("soft").symlink_to(library)
    Path("loop").symlink_to("loop")
    os.mkfifo("pipe")
    before = snapshot()

    status = main(shlex.split(command.replace("LIB", library.name)))

    out, err = capfd.readouterr()
    assert (status, out) == (2, "")
    assert err.startswith("vectbin: error: ")
    assert err.removesuffix("\n").isprintable()
    assert cause in err
    assert snapshot() == before
