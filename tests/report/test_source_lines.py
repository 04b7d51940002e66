import json
import shutil
import subprocess
from pathlib import Path

import pytest

import vectbin
from vectbin.elf.read import load
from vectbin.report import source_lines

SOURCE = """static const unsigned char table[256] = {7, 1, 9, 4};
int look_up(const unsigned char *key) {
    unsigned index = key[0];
    return table[index];
}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(source_lines, "SYSTEM_FOLDER", tmp_path / "system")
    Path("my src").mkdir()
    Path("my src/a.c").write_text(SOURCE)


def build(*flags, compiler="gcc"):
    subprocess.run([compiler, "-O1", "-g", *flags, "-shared", "-fPIC", "my src/a.c", "-o", "a.so"], check=True)


def split(*flags):
    subprocess.run(["objcopy", "--only-keep-debug", "a.so", "a.debug"], check=True)
    subprocess.run(["objcopy", "--strip-all", *flags, "a.so"], check=True)


def line(**options):
    (site,) = vectbin.scan("a.so", functions=["look_up"], **options).sites
    assert site.source is None or site.source.file == str(Path("my src/a.c").absolute())
    return site.source and site.source.line


@pytest.mark.parametrize(("compiler", "flag"), [("gcc", "-gdwarf-4"), ("gcc", "-gz"), ("clang", "-gdwarf-5")])
def test_lines_in_the_file_itself(compiler, flag):
    build(flag, compiler=compiler)
    assert line(report=["r.sarif", "r.json"]) == 4
    (result,) = json.loads(Path("r.sarif").read_text())["runs"][0]["results"]
    place = result["locations"][0]["physicalLocation"]
    assert (place["artifactLocation"]["uri"], place["region"]["startLine"]) == (
        Path("my src/a.c").absolute().as_uri(),
        4,
    )
    for step in json.loads(Path("r.json").read_text())["sites"][0]["path"]:
        expected = subprocess.check_output(["llvm-addr2line", "-e", "a.so", step["address"]], text=True)
        assert expected.startswith("{file}:{line}".format(**step["source"]))


def test_a_debug_file_is_found_by_its_link_and_checked():
    build("-Wl,--build-id=none")
    split("--add-gnu-debuglink=a.debug")
    assert line() == 4
    Path("a.debug").write_bytes(Path("a.debug").read_bytes() + b"\0")
    assert line() is None


def test_a_debug_file_is_found_by_build_id_or_named():
    build("-Wl,--build-id")
    split()
    assert line() is None
    assert line(debug_file="a.debug") == 4
    name = load("a.so").build_id.hex()
    Path(f"system/.build-id/{name[:2]}").mkdir(parents=True)
    shutil.copy("a.debug", f"system/.build-id/{name[:2]}/{name[2:]}.debug")
    assert line() == 4
    build("-Wl,--build-id", "-O2", "-s")
    with pytest.raises(vectbin.InputError, match="another build"):
        line(debug_file="a.debug")


def test_bad_dwarf_costs_only_the_lines():
    build()
    section, data = load("a.so").headers.section(".debug_line"), bytearray(Path("a.so").read_bytes())
    data[section.offset : section.offset + section.size] = b"\xf3" * section.size
    Path("a.so").write_bytes(data)
    report = vectbin.scan("a.so", functions=["look_up"])
    assert [site.source for site in report.sites] == [None]
    assert "debug information cannot be read" in report.warnings[0]
