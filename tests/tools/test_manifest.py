import pytest

from tools.corpus import manifest
from tools.corpus.model import CorpusError

SAMPLE = """\
version = 1

[[program]]
name = "demo"
sources = ["demo.c"]
driver = "driver.c"
builds = ["gcc -O2", "clang -Os"]
cases = [{ name = "f", functions = ["f"], vectors = "toy" }]

[[vectors.toy]]
source = "A standard"
key = "00 FF"
input = "01"
output = "02"
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_reads_what_editors_save(tmp_path, encoding, newline):
    path = tmp_path / "manifest.toml"
    path.write_text(SAMPLE, encoding=encoding, newline=newline)
    targets = manifest.load(path)
    assert list(targets) == ["demo-gcc-O2", "demo-clang-Os"]
    target = targets["demo-clang-Os"]
    assert (target.driver, target.functions) == (tmp_path / "driver.c", ["f"])
    assert target.cases[0].vectors[0].key == b"\x00\xff"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version = 1", "version = 2\nnovelty = 0", "version 2 is not supported"),
        ("version = 1", "version = true", "version True is not supported"),
        ("version = 1", "", "no version is given"),
        ("version = 1", "version = ", "not valid TOML.*line 1"),
        ("functions =", "function =", "program 'demo': cases 'f': unknown key 'function'; did you mean 'functions'"),
        ('functions = ["f"]', 'functions = "f"', "'functions' must be an array"),
        ('functions = ["f"]', "functions = [1]", "each item of 'functions' must be a string"),
        ('functions = ["f"]', "functions = []", "give 'functions' or 'secrets'"),
        ('driver = "driver.c"', "", "'driver' is missing"),
        ('"demo"', '""', "'name' is empty"),
        ('vectors = "toy"', 'vectors = "toys"', "no vectors named 'toys'"),
        ('vectors = "toy"', 'finds = ["stores"]', "unknown kind 'stores'"),
        ('vectors = "toy"', 'remaining = ["store"]', "must be in 'finds' too"),
        ("clang -Os", "gcc -O2", "'demo-gcc-O2' is used 2 times"),
        ("clang -Os", " ", "must name a compiler"),
        ('"01"', '"1"', "'input' must be bytes in hex"),
        ("A standard", "Caf\xe9", "save the file as UTF-8"),
    ],
)
def test_rejections_name_the_cause(tmp_path, old, new, message):
    path = tmp_path / "manifest.toml"
    path.write_text(SAMPLE.replace(old, new), encoding="latin-1")
    with pytest.raises(CorpusError, match=message):
        manifest.load(path)
