"""The manual's examples work, its links lead somewhere, and its reference is complete."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest

import vectbin
from vectbin.cli.commands import _parser
from vectbin.cli.completion import _actions
from vectbin.passes import manager

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
GUIDE = DOCS / "guide"
PAGES = sorted([*ROOT.glob("*.md"), *DOCS.rglob("*.md")])
FOLDERS = ("vectbin", "tests", "tools", "stubs", "corpus", "docs", ".ci")
_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def blocks(page):
    return _BLOCK.findall(page.read_text())


def examples(page):
    """The code that is shown with its output."""
    return [(*code, shown) for code, (language, shown) in pairwise(blocks(page)) if language == "text"]


def shape(line):
    """Numbers and addresses differ between builds of the library, and between CPUs."""
    return re.sub(r"\b(0x[0-9a-f]+|\d+)\b", "N", " ".join(line.split()))


def run(language, code, folder):
    python = shlex.quote(sys.executable)
    prologue = f'set -e; vectbin() {{ {python} -m vectbin "$@"; }}\n'
    command = [sys.executable, "-c", code] if language == "python" else ["bash", "-c", prologue + code]
    environment = os.environ | {"PYTHONPATH": str(Path(vectbin.__file__).parents[1])}
    environment["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if result.returncode and "NewConnectionError" in result.stderr:
        pytest.skip("the example downloads a package, and there is no network")
    assert result.returncode == ("# status 1" in code), f"{code}{result.stdout}{result.stderr}"
    return result.stdout


def check_shown(shown, printed):
    assert {shape(line) for line in shown.splitlines()} - {"..."} <= set(map(shape, printed.splitlines())), printed


@pytest.fixture(scope="module")
def tutorial(tmp_path_factory):
    """Follow the tutorial. Gives its folder, and what its last command printed."""
    if not Path("/usr/lib/x86_64-linux-gnu/libmd.so.0").exists():
        pytest.skip("Debian's libmd0 is not installed")
    folder, printed = tmp_path_factory.mktemp("tutorial"), ""
    for language, text in blocks(GUIDE / "tutorial.md"):
        if language == "sh":
            printed = run(language, text, folder)
        elif language == "text":
            check_shown(text, printed)
    return folder, printed


def test_the_tutorial(tutorial):
    assert "hardened sites confirmed, 0 remaining" in tutorial[1]


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page.stem != "tutorial" and (page.parent == GUIDE or examples(page))],
    ids=lambda page: page.stem,
)
def test_the_examples_print_what_is_shown(page, tutorial, tmp_path):
    shutil.copytree(tutorial[0], tmp_path, dirs_exist_ok=True)
    assert examples(page)
    for language, code, shown in examples(page):
        check_shown(shown, run(language, code, tmp_path))


def test_the_commands_that_are_not_run_are_valid():
    scripts = [text.replace("\\\n", "") for page in PAGES for language, text in blocks(page) if language == "sh"]
    lines = [line for text in scripts for line in re.findall(r"^vectbin (.+?)(?: 2>&1| \|.*)?$", text, re.MULTILINE)]
    subcommands = {_parser().parse_args(shlex.split(line, comments=True)).subcommand for line in lines}
    assert subcommands == {"scan", "harden", "policy", "verify", "regress", "probe"}


def test_every_option_and_public_name_is_documented():
    manual = "".join(page.read_text() for page in GUIDE.glob("*.md"))
    options = {option for action in _actions(_parser()) for option in action.option_strings} - {"-h"}
    assert [name for name in (*options, *vectbin.__all__) if name not in manual] == []


def test_every_key_of_the_json_report_is_documented():
    keys = set()
    schema = (ROOT / "vectbin/report/report.schema.json").read_text()
    json.loads(schema, object_hook=lambda node: keys.update(node.get("properties", ())) or node)
    page = (GUIDE / "reports.md").read_text()
    assert "policy_lines" in keys
    assert [key for key in keys if f"`{key}`" not in page] == []


def test_the_architecture_lists_the_passes_in_order():
    named = re.findall(r"`([a-z-]+)`", (DOCS / "internals/architecture.md").read_text())
    assert tuple(name for name in named if name in manager.NAMES) == manager.NAMES


def prose(page):
    return _BLOCK.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / (path or page.name)
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield link


def missing_paths(text, folders=FOLDERS):
    paths = re.findall(rf"(?<![\w/.-])(?:{'|'.join(map(re.escape, folders))})/[\w/.-]*\w", text)
    modules = [name.replace(".", "/") for name in re.findall(r"-m (tools[\w.]*\w)", text)]
    return [path for path in paths + modules if not (ROOT / path).exists() and not (ROOT / f"{path}.py").exists()]


def test_every_link_and_anchor_resolves():
    assert [(page.name, link) for page in PAGES for link in broken_links(page)] == []


def test_every_path_in_the_manual_exists():
    assert [(page.name, path) for page in PAGES for path in missing_paths(page.read_text())] == []


def test_every_page_that_the_source_names_exists():
    files = [file for folder in FOLDERS for file in (ROOT / folder).rglob("*.*")]
    sources = [file for file in files if file.suffix in (".py", ".s", ".c", ".h", ".toml", ".json")]
    texts = {file: file.read_text(errors="replace") for file in sources}
    assert [(file.name, path) for file, text in texts.items() for path in missing_paths(text, ["docs"])] == []


def test_a_broken_link_or_path_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A `b`\n[1](#a-b) [2](page.md#c) [3](gone.md) `vectbin/api.py` `vectbin/gone.py`\n")
    assert list(broken_links(page)) == ["page.md#c", "gone.md"]
    assert missing_paths(page.read_text()) == ["vectbin/gone.py"]
