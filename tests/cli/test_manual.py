"""The manual's commands work, and its reference is complete."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import vectbin
from vectbin.cli.commands import _parser
from vectbin.cli.completion import _actions

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```$", (DOCS / page).read_text(), re.MULTILINE | re.DOTALL)


def shape(line):
    """Numbers differ between builds of the library, and between CPUs."""
    return re.sub(r"\b\d+\b", "N", " ".join(line.split()))


def test_the_tutorial(tmp_path):
    if not Path("/usr/lib/x86_64-linux-gnu/libmd.so.0").exists():
        pytest.skip("Debian's libmd0 is not installed")
    prologue = f'set -e; vectbin() {{ {shlex.quote(sys.executable)} -m vectbin "$@"; }}\n'
    environment = os.environ | {"PYTHONPATH": str(Path(vectbin.__file__).parents[1])}
    printed = ""
    for language, text in blocks("tutorial.md"):
        if language == "sh":
            command = ["bash", "-c", prologue + text]
            result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
            printed = result.stdout
            assert result.returncode == ("# status 1" in text), f"{text}{printed}{result.stderr}"
        elif language == "text":
            assert {shape(line) for line in text.splitlines()} - {"..."} <= set(map(shape, printed.splitlines())), (
                printed
            )
    assert "hardened sites confirmed, 0 remaining" in printed


def test_the_ci_example_has_valid_commands():
    commands = re.findall(r"^(?: +- run: )?vectbin ([^|\n]+)", (DOCS / "ci.md").read_text(), re.MULTILINE)
    assert {_parser().parse_args(shlex.split(words)).subcommand for words in commands} == {"regress", "scan", "policy"}


def test_every_option_and_public_name_is_documented():
    manual = "".join(page.read_text() for page in DOCS.glob("*.md"))
    options = {option for action in _actions(_parser()) for option in action.option_strings} - {"-h"}
    assert [name for name in (*options, *vectbin.__all__) if name not in manual] == []
