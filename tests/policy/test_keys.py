"""What each key of a policy does to the sites found, and to the hardened file."""

import shutil
import signal
from pathlib import Path

import pytest

import vectbin
from tests.support.build import program
from vectbin.results import assumptions


def statuses(report):
    return [(site.kind, site.status) for site in report.sites]


def listed(report, rule):
    return [guess.detail for guess in report.assumptions if guess.rule == rule]


@pytest.fixture
def run(tmp_path, run_hardened):
    def status(report, main):
        """That of a C function body, run against the hardened library."""
        libraries = [Path(shutil.copy(report.output, tmp_path / "liba.so"))]
        driver = program(tmp_path / "driver", f"int main() {{ {main} }}", flags=["-w"], libraries=libraries)
        return run_hardened([driver], files=libraries).returncode

    return status


NESTED = """struct key { long size; unsigned char *bytes, *name; struct key *next; };
int f(struct key *k)
{ return table[k->bytes[1]] + table[k->name[0]] + table[k->next->bytes[0]] + table[k->size & 255]; }
void opaque(struct key *); void g(struct key *k) { opaque(k); }"""


@pytest.mark.parametrize(
    ("keys", "secrets"),
    [
        ({"secret": ["f:arg0[8]->[0:2]"]}, {"f:arg0[8]->[1:2]"}),
        ({"secret": ["f:arg0[8]->[0:1]"]}, set()),
        ({"secret": ["f:arg0[24]->[8]->[:]"]}, {"f:arg0[24]->[8]->[0:1]"}),
        ({"secret": ["f:arg0[0:16]", "f:arg0[8]->[2:]"]}, {"f:arg0[0:1]"}),
        ({"secret": ["f:arg0[:]->[:]"], "public": ["f:arg0[16]->[:]", "f:arg0[24]->[:]"]}, {"f:arg0[8]->[1:2]"}),
        ({"secret": ["g:arg0[8]->[:]"], "public": ["g:arg0[:]"]}, {"g:arg0[:]"}),
    ],
)
def test_pointer_fields(make_library, policy, keys, secrets):
    assert {site.secret for site in vectbin.scan(make_library(NESTED), policy=policy(**keys)).sites} == secrets


def test_globals(make_library, policy):
    file = make_library("""unsigned char key[8], *heap; static unsigned char copy;
    int first(void) { return table[key[0]]; } int last(void) { return table[key[7]]; }
    int behind(void) { return table[heap[3]]; } int argument(unsigned char *p) { return table[p[0]] + table[p[1]]; }
    void keep(void) { copy = key[0]; } int later(void) { return table[copy]; }""")

    def leaking(**keys):
        return {site.function for site in vectbin.scan(file, policy=policy(**keys)).sites}

    assert leaking(secret=["global:key"]) == {"first", "last", "later"}
    assert leaking(secret=["global:key[4:8]", "global:heap[0]->[:]"]) == {"last", "behind"}
    assert leaking(secret=["global:key[7:]"], whole_file=True) == {"first", "last", "behind", "argument", "later"}
    keys = {"secret": ["global:key[7:]"], "public": ["global:key[0:7]", "global:heap[0]->[:]"]}
    assert leaking(**keys, whole_file=True) == {"last", "argument"}
    (stored,) = (site.secret for site in vectbin.scan(file, secrets=["global:key"]).sites if site.function == "later")
    assert leaking(secret=["global:key"], public=[stored, "global:key[7:8]"]) == {"first"}


STORES = {
    "stack argument": (
        "void f(int s, int a, int b, int c, int d, int e, unsigned char *to) { to[s] = 7; }",
        "f:arg6[0:16]",
        "f(INDEX, 0, 0, 0, 0, 0, bytes);",
    ),
    "pointer field": (
        "struct box { long n; unsigned char *to; }; void f(int s, struct box *b) { b->to[s] = 7; }",
        "f:arg1[8]->[0:16]",
        "struct { long n; void *to; } box = {0, bytes}; f(INDEX, &box);",
    ),
    "decoy on a stack argument": (
        "void f(int s, int a, int b, int c, int d, int e, unsigned char *to) { if (s == 9) to[9] = 7; }",
        "f:arg6[9:10]",
        "f(1, 0, 0, 0, 0, 0, bytes + 1); f(INDEX, 0, 0, 0, 0, 0, bytes);",
    ),
    "global": (
        "_Alignas(4096) static unsigned char to[16]; void f(int s) { if (s == 9) to[9] = 7; }"
        "void get(char *p) { p[9] = to[9]; }",
        None,
        "f(INDEX); get(bytes);",
    ),
}


@pytest.mark.parametrize(("source", "owned", "call"), STORES.values(), ids=STORES)
def test_the_advised_line_makes_bytes_owned(run, make_library, policy, source, owned, call):
    file = make_library(source)
    (site,) = vectbin.scan(file, secrets=["f:arg0"]).sites
    line = site.policy_lines[0].replace("END", "16")
    assert line == f'owned = ["{owned}"]' if owned else line.startswith('owned = ["global:0x')
    report = vectbin.harden(file, policy=policy(line, secret=["f:arg0"]))
    assert [site.status for site in report.sites] == ["hardened"]
    assert listed(report, assumptions.DECLARED_EXTENT)
    main = f"unsigned char bytes[32] = {{0}}; {call.replace('INDEX', '9')} return bytes[9] + bytes[8] + bytes[10];"
    assert run(report, main) == 7


def test_a_stack_argument_that_the_function_changes_is_not_taken_for_the_declared_one(make_library, policy):
    source = """void other(void *); void f(int s, int a, int b, int c, int d, int e, unsigned char *to)
    { other(&to); to[s & 8191] = 7; }"""
    report = vectbin.scan(make_library(source), policy=policy(secret=["f:arg0"], owned=["f:arg6[0:16]"]))
    assert [site.method for site in report.sites if site.kind == "store"] == [None]


def test_a_pointer_field_that_the_function_changes_has_no_extent(make_library, policy):
    file = make_library("void f(int s, unsigned char **p) { *p += 64; (*(unsigned char *volatile *)p)[s & 15] = 7; }")
    with pytest.raises(vectbin.InputError, match=r"p\.toml:3: .* f changes that pointer"):
        vectbin.scan(file, policy=policy(secret=["f:arg0"], owned=["f:arg1[0]->[0:16]"]))


@pytest.mark.parametrize("before", ["", "int a, int b, int c, int d, int e, int g, "])
def test_a_range_bounds_an_index_and_traps_outside(run, make_library, policy, before):
    file, name = make_library(f"int f({before}unsigned s) {{ return table[s]; }}"), f"f:arg{before.count(',')}"
    assert "guard" in vectbin.scan(file, secrets=[name]).sites[0].method
    report = vectbin.harden(file, policy=policy(secret=[name], ranges=[f"{name}:u32:1..200"]))
    assert (statuses(report), report.sites[0].extent.size) == ([("load", "hardened")], 200)
    assert listed(report, assumptions.DECLARED_RANGE) == [f"{name[2:]}:u32:1..200"]
    zeros = "0, " * before.count(",")
    assert run(report, f"return f({zeros}0x7700000000 + 200) * 10 + f({zeros}1);") == 42
    for outside in (0, 201, -1):
        assert run(report, f"return f({zeros}{outside});") == -signal.SIGILL


def test_a_range_bounds_a_loop(run, make_library, policy):
    file = make_library("int f(unsigned n) { unsigned x = 1; while (n--) x = x * 3 + 1; return x; }", flags=["-O1"])
    assert vectbin.harden(file, secrets=["f:arg0"]).remaining
    report = vectbin.harden(file, policy=policy(secret=["f:arg0"], ranges=["f:arg0:u32:0..12"]))
    assert report.hardened and not report.remaining
    assert run(report, "return f(3) + f(0);") == 41


SEALING = """KEEP int equal(const unsigned char *k) { return table[k[0]] == 4; }
KEEP void seal(const unsigned char *k, unsigned char *out) { for (int i = 0; i < 4; i++) out[i] = table[k[i]]; }
int puts(const char *); long write(int, void *, long);
void f(const unsigned char *k) { unsigned char out[4]; seal(k, out); write(1, out, 4); if (equal(k)) puts("yes"); }"""


@pytest.mark.parametrize(
    ("results", "left"),
    [
        (["seal:arg1[0:4]"], ["branch"]),
        (["seal:arg1[0:2]"], ["call", "branch"]),
        (["seal:arg1[:]", "equal:return"], []),
    ],
)
def test_declassified_results(make_library, policy, results, left):
    file = make_library(SEALING)
    keys = {"secret": ["f:arg0[0:4]"], "declassify": results}
    report = vectbin.harden(file, policy=policy(**keys))
    assert [site.kind for site in report.remaining] == left
    assert {site.function for site in report.hardened} == {"equal", "seal"}
    assert len(listed(report, assumptions.DECLASSIFIED)) == len(results)


@pytest.mark.parametrize("kind", ["load", "branch", "call"])
def test_a_waived_site_is_listed_and_never_counted_as_hardened(run, make_library, policy, kind):
    file = make_library("""int abs(int); int f(const unsigned char *k) {
        int x = table[k[0]];
        if (k[1]) x = x * 3 + table[k[2]] + ((volatile unsigned char *)table)[k[3]];
        return abs(x) + 1;
    }""", flags=["-O1", "-fno-builtin"])  # fmt: skip
    before = vectbin.scan(file, secrets=["f:arg0[0:4]"])
    waived = [site for site in before.sites if site.kind == kind][-1]
    lines = policy(secret=["f:arg0[0:4]"], waive=[f"{waived.address:#x}: reviewed"])
    report = vectbin.harden(file, policy=lines)
    assert {site.address for site in report.sites} == {site.address for site in before.sites} - {waived.address}
    assert [site.kind for site in report.remaining] == ["call"] * (kind != "call")
    assert listed(report, assumptions.WAIVED_SITE) == [f"{waived.address:#x} {waived.instruction}: reviewed"]
    assert run(report, r'return f("\1\1\2\310") + f("\2\0\0\0");') == 18
    assert vectbin.scan(report.output).exit_status == report.exit_status


def test_every_line_offered_for_a_site_settles_it(make_library, policy):
    file = make_library("""int puts(const char *);
    int wide(const unsigned *k, unsigned char *t) { return t[k[0] + k[1]]; }
    void mark(const unsigned char *k, unsigned char *out) { out[(k[0] ^ k[1]) * 64] = 1; }
    int steps(const unsigned *k, int *out) { unsigned x = k[0]; *out = x; while (x & 1) x = x * 5 >> 2; return x; }
    """)  # fmt: skip
    secrets = ["wide:arg0[0:8]", "mark:arg0[0:2]", "steps:arg0[0:4]"]
    keys = set()
    for site in vectbin.scan(file, secrets=secrets).sites:
        for line in site.policy_lines:
            keys.add(line.split()[0])
            filled = line.replace("BYTES", "256").replace("COUNT", "64")
            after = vectbin.scan(file, policy=policy(filled, secret=secrets)).sites
            assert not [other for other in after if other.address == site.address and other.reason], line
    assert keys == {"tables", "owned", "loops", "waive"}
