"""`vectbin policy`: the inferred policy, and one carried to another build."""

import re

import pytest

import vectbin
from tests.policy.conftest import TABLE
from tests.support.build import asm_function, shared_library
from vectbin.cli import main
from vectbin.elf.read import load
from vectbin.policy.file import parse_policy
from vectbin.results import assumptions
from vectbin.results.assumptions import DECLARED_PUBLIC

CIPHER = """struct key { unsigned char bytes[16]; int rounds; unsigned char *tweak; };
void encrypt(const struct key *k, unsigned char *block, long size) {
    for (int r = 0; r < k->rounds; r++)
        for (long i = 0; i < size; i++) block[i] = table[block[i] ^ k->bytes[i & 15] ^ k->tweak[0] ^ k->tweak[1]];
}
void set_rounds(struct key *k, int rounds) { k->rounds = rounds; }"""


@pytest.mark.parametrize("functions", [[], ["encrypt"]], ids=["whole file", "one function"])
def test_the_printed_policy_gives_the_same_file(tmp_path, make_library, functions):
    file = make_library(CIPHER, flags=["-O1"])
    text = vectbin.infer_policy(file, tmp_path / "p.toml", functions=functions)
    assert '"encrypt:arg0[16:20]",  # a count or a mode' in text
    assert '"encrypt:arg0[24:32]",  # a pointer' in text
    assert "secret: arg0[0:16], arg0[24]->[0:2], arg1[:]" in text
    bare = vectbin.harden(file, tmp_path / "a", functions=functions)
    fed = vectbin.harden(file, tmp_path / "b", policy=tmp_path / "p.toml")
    assert bare.hardened
    guesses = tuple(guess for guess in fed.assumptions if guess.rule != DECLARED_PUBLIC)
    assert (fed.sites, guesses, fed.entry_points) == (bare.sites, bare.assumptions, bare.entry_points)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    again = vectbin.infer_policy(file, policy=tmp_path / "p.toml")
    assert _values(again) == _values(text)


def _values(text):
    request = parse_policy(text, "p")
    return [entry.value for entry in (*request.functions, *request.public)], request.whole_file


def test_a_field_moved_to_secret_is_followed(tmp_path, make_library):
    file = make_library(CIPHER, flags=["-O1"])
    text = vectbin.infer_policy(file).replace('"encrypt:arg0[16:20]",', "")
    (tmp_path / "p.toml").write_text(text + 'secret = ["encrypt:arg0[16:20]"]')
    kinds = {site.kind for site in vectbin.scan(file, policy=tmp_path / "p.toml").sites}
    assert (kinds, {site.kind for site in vectbin.scan(file).sites}) == ({"load", "branch"}, {"load"})


def test_a_name_stays_text(tmp_path, capsys):
    name = 'x",] \\ #'
    body = "test edx, edx; jz 1f; movzx ecx, byte ptr [rdi+8]; mov cl, [rsi+rcx]; 1: ret"
    file = shared_library(tmp_path / "a.so", asm_function("f" * len(name), body), language="asm")
    file = file.rename(tmp_path / "a\n\x1b[2J.so")
    file.write_bytes(file.read_bytes().replace(b"f" * len(name), name.encode()))
    assert main(["policy", str(file)]) == 0
    text = capsys.readouterr().out
    assert "\x1b" not in text
    assert [entry.value.function for entry in parse_policy(text, "p").public] == [name]


RELEASE = """#include <stdio.h>
static const unsigned char other[256] = {9, 8, 7, [99] = 5};
static unsigned char master[16];
static int counter;
struct context { PADDING unsigned char key[16]; int rounds; };
static KEEP int unrelated(const unsigned char *p) { counter++; return p[0] * 77 + p[9]; }
static KEEP int substitute(const unsigned char *p) { return other[p[0] ^ 0x5a] + 0x1234 * other[p[1]]; }
static KEEP int elsewhere(const unsigned char *p) { return table[p[3]] ^ 0x777; }
void *methods[] = {unrelated, substitute, elsewhere};
void load(const unsigned char *p) { for (int i = 0; i < 16; i++) master[i] = p[i]; }
int with_master(void) { return table[master[0]] + counter; }
int rounds(const struct context *c)
{ int x = 0; for (int i = 0; i < c->rounds; i++) x += table[c->key[x & 15]]; return x; }
int wide(const unsigned *k, const short *t) { return t[k[0]] + table[k[1] & 255]; }
int steps(unsigned x) { int n = 0; do x = x * 5 >> 2, n++; while (x & 1); return n; }
int show(const unsigned char *k) { return putchar(k[0]) + 1; }
"""


def release(file, compiler="gcc", level="-O2", padding=""):
    return shared_library(file, TABLE + RELEASE.replace("PADDING", padding), compiler=compiler, flags=[level])


def places(file):
    """The addresses that a person would look up."""
    image, secrets = load(file), ["wide:arg0[0:8]", "steps:arg0", "show:arg0[0:1]", "load:arg0[:]"]
    (methods,) = (symbol.address for symbol in image.symbols if symbol.name == "methods")
    sites = vectbin.scan(file, secrets=secrets, functions=["with_master"]).sites
    (reader,) = (site for site in sites if site.function == "with_master")
    reading = (step.instruction for step in reader.path if step.function == "with_master")
    return {site.function: site.address for site in sites if site.reason} | {
        "substitute": image.relocations[methods + 8].target,
        "master": int(re.search(r"\[(0x[0-9a-f]+)\]", "".join(reading))[1], 16),
        "id": image.build_id.hex(),
    }


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """The old build, and the text of its policy."""
    file = release(tmp_path_factory.mktemp("release") / "old.so")
    return file, TEMPLATE.format(**places(file))


TEMPLATE = """version = 1
build_id = "{id}"
# The keys.
secret = [
    "{substitute:#x}:arg0[:]",  # has no symbol
    "global:{master:#x}[0:16]",
    "rounds:arg0[0:20]", "wide:arg0[0:8]", "steps:arg0", "show:arg0[0:1]",
]
functions = ["with_master"]
public = ["rounds:arg0[16:20]"]
tables = ["{wide:#x}:512"]
loops = ["{steps:#x}:40"]
waive = ["{show:#x}: it is meant to be shown"]

[[verify.calls]]
function = "{substitute:#x}"
"""


def without_reviews(text):
    return re.sub(r"(?m)^ *# REVIEW.*\n", "", text)


@pytest.mark.parametrize(("compiler", "level"), [("clang", "-O2"), ("gcc", "-O0")])
def test_a_policy_is_carried_to_another_compiler(tmp_path, first, capsys, compiler, level):
    (old, text), new = first, release(tmp_path / "new.so", compiler, level)
    (tmp_path / "old.toml").write_text(text)
    with pytest.raises(vectbin.InputError, match=r"old\.toml:2: build_id .*another build"):
        vectbin.scan(new, policy=tmp_path / "old.toml")

    arguments = ["--from", str(tmp_path / "old.toml"), "--original", str(old), "-o", str(tmp_path / "new.toml")]
    assert main(["policy", str(new), *arguments]) == 1
    assert without_reviews((tmp_path / "new.toml").read_text()) == TEMPLATE.format(**places(new))
    reviewed = set(map(int, re.findall(r"review \S*old\.toml:(\d+):", capsys.readouterr().err)))
    assert reviewed >= {5, 11, 12, 13, 16} and 9 not in reviewed
    report = vectbin.scan(new, policy=tmp_path / "new.toml")
    assert [site for site in report.sites if site.reason] == []
    assert assumptions.WAIVED_SITE in {guess.rule for guess in report.assumptions}


def test_code_that_only_moved_needs_no_review_and_a_new_layout_does(tmp_path, first):
    (old, text), new = first, release(tmp_path / "new.so", padding="char padding[200];")
    (tmp_path / "old.toml").write_text(text)
    carried = vectbin.carry_policy(new, policy=tmp_path / "old.toml", original=old)
    assert without_reviews(carried.text) == TEMPLATE.format(**places(new))
    assert [review.entry for review in carried.reviews] == ["rounds:arg0[0:20]", "rounds:arg0[16:20]"]
    assert vectbin.carry_policy(old, policy=tmp_path / "old.toml", original=old).exit_status == 0


def test_what_is_lost_or_ambiguous_is_not_carried_in_silence(tmp_path, make_library, policy):
    old = make_library("int gone(int x) { return table[x & 255]; } int f(int x) { return 7 / (x | 1); }", "old.so")
    new = make_library("int f(int x) { return 9 / (x | 2) + 5 / (x | 4); }", "new.so")
    sites = {site.function: site.address for site in vectbin.scan(old, secrets=["gone:arg0", "f:arg0"]).sites}
    waivers = [f"{sites['gone']:#x}: a", f"{sites['f']:#x}: b"]
    lines = policy(secret=["gone:arg0", "f:arg0"], waive=waivers)
    carried = vectbin.carry_policy(new, tmp_path / "new.toml", policy=lines, original=old)
    assert [review.carried for review in carried.reviews] == [("MISSING:arg0",), (), ()]
    with pytest.raises(vectbin.InputError, match="no function named 'MISSING'"):
        vectbin.scan(new, policy=tmp_path / "new.toml")
