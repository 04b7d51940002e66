"""Each remedy that is printed settles its site, and following them all hides no leak."""

import json
import re
import tomllib
from collections import defaultdict

import pytest

import vectbin
from tests.support import build
from tests.support.run import run_native
from tools.corpus import manifest
from tools.corpus.driver import Verdict, ask, digest_command, trace_command
from vectbin.driver import trials

SUBJECTS = """
typedef unsigned char u8;
struct holder { long count; int *items; };
struct flexible { long count; int items[]; };
int outside(), strcmp(const char *, const char *);
void in_struct(struct flexible *s, unsigned k) { s->items[k] = 1; }
void by_own_count(struct flexible *s, unsigned long k) { s->items[k % s->count]++; }
void behind_field(struct holder *s, unsigned k) { s->items[k & 4095]++; }
void behind_field_by_count(struct holder *s, unsigned long k) { s->items[k % s->count]++; }
void by_passed_count(int *items, unsigned k, unsigned n) { items[k % n] = 1; }
void by_signed_index(int *items, short k) { items[k] = 1; }
void two_obstacles(int *a, int k, int *b) { if (k) { *a = 1; b[3] = 2; } }
int any_index(const int *items, unsigned k) { return items[k]; }
int any_length(int unused, unsigned k) { int n = 0; for (; k > 1; n++) k = k & 1 ? 3 * k + 1 : k / 2; return n; }
int password(const char *guess, const char *k) { return !strcmp(guess, k); }
"""
WITHOUT_REMEDY = """
void then_no_name(volatile int *a, int k, long b, long c) { if (k) { *a = 1; *(volatile int *)(b ^ c) = 2; } }
void printed(int unused, const u8 *k) { if (k[0] & 1) outside(); }
"""
FLAGGED = """
int flagged(const struct { int flags; u8 key[4]; } *c) { if (c->flags & 4) outside(0, 0, 0, 0, 0, 0); return 1; }
int keyed(const u8 *key) { if (table[key[0]]) outside(0, 0, 0, 0, 0, 0); return 1; }
int in_context(struct { int (*run)(void *); u8 key[16]; } *c) { return c->run(c->key); }
int no_argument(void) { return outside(); }
"""
NAMING = {"functions": "functions", "secret": "secrets"}
BLANKS = {"END": "1024", "BYTES": "1024", "COUNT": "200"}


def secret_of(function):
    return f"{function}:arg1{'[:]' * (function in ('password', 'printed'))}"


def left(report, *functions):
    """The others read the same structures, which makes them entry points too."""
    return [site for site in report.sites if site.reason and site.kind != "unanalysed" and site.function in functions]


def following(path, remedies, **keys):
    """Write a policy with these remedies added."""
    lists = defaultdict(list, {key: list(items) for key, items in keys.items()})
    for remedy in remedies:
        for key, items in tomllib.loads(re.sub("|".join(BLANKS), lambda found: BLANKS[found[0]], remedy)).items():
            lists[key] += items
    path.write_text("version = 1\n" + "".join(f"{key} = {json.dumps(items)}\n" for key, items in lists.items()))
    return path


@pytest.fixture(scope="module")
def subjects(tmp_path_factory):
    source = f"static const unsigned char table[256] = {{1, 2, 3}};{SUBJECTS}{WITHOUT_REMEDY}{FLAGGED}"
    return build.shared_library(tmp_path_factory.mktemp("advice") / "liba.so", source, flags=["-O2", "-w"])


def functions_in(source):
    return re.findall(r"^\w+ (\w+)\(.*\{", source, re.MULTILINE)


def unsettled(file, function, folder):
    """The remedies that leave their site as it was."""
    secrets = [secret_of(function)]
    sites = left(vectbin.scan(file, secrets=secrets, targets=["avx2"]), function)
    assert all(site.remedy for site in sites)
    assert sites
    for remedy in {line for site in sites for line in site.policy_lines[:-1]}:
        after = vectbin.scan(file, policy=following(folder / "p.toml", [remedy], secret=secrets), targets=["avx2"])
        still = {site.address for site in left(after, function)}
        if any(site.address in still for site in sites if remedy in site.policy_lines):
            yield remedy


@pytest.mark.parametrize("function", functions_in(SUBJECTS))
def test_each_remedy_settles_its_site(subjects, tmp_path, function):
    assert list(unsettled(subjects, function, tmp_path)) == []


def test_advice_that_was_not_tried_would_not(subjects, tmp_path, monkeypatch):
    monkeypatch.setattr(trials, "_BUDGET", 0)
    assert list(unsettled(subjects, "two_obstacles", tmp_path)) == ['owned = ["two_obstacles:arg0[0:4]"]']


@pytest.mark.parametrize("function", functions_in(WITHOUT_REMEDY))
def test_a_dead_end_or_a_part_of_the_declared_secret_is_not_offered(subjects, function):
    sites = left(vectbin.scan(subjects, secrets=[secret_of(function)], targets=["avx2"]), function)
    assert {(site.remedy, len(site.policy_lines)) for site in sites} == {(None, 1)}


def test_a_flag_may_be_made_public_and_a_key_may_not(subjects, tmp_path):
    functions = ["flagged", "keyed"]
    report = vectbin.scan(subjects, functions=functions, targets=["avx2"])
    offered = {line for site in left(report, *functions) for line in site.policy_lines[:-1]}
    assert offered == {'public = ["flagged:arg0[0:1]"]'}
    after = vectbin.scan(subjects, policy=following(tmp_path / "p.toml", offered, functions=functions))
    assert {site.function for site in left(after, *functions) if site.kind == "branch"} == {"keyed"}


def test_no_argument_is_blamed_that_the_function_lacks(subjects):
    functions = ["in_context", "no_argument"]
    blamed = {site.function: site.secret for site in left(vectbin.scan(subjects, functions=functions), *functions)}
    assert blamed["in_context"].startswith("in_context:arg0[")
    assert blamed["no_argument"] == "whatever no_argument passes on from its caller"
    assert not re.search(r"arg[1-9]", vectbin.infer_policy(subjects, functions=functions))


@pytest.mark.parametrize("name", ["lookups-gcc-O2", "branches-gcc-O2"])
def test_following_the_advice_on_the_corpus_leaves_no_leak(workspace, tmp_path, name):
    """With none of the manifest's assertions, and on the target that needs the most."""
    target = manifest.load()[name]
    original, driver = workspace.original(target), workspace.driver(target)
    first = vectbin.scan(original, functions=target.functions, secrets=target.secrets, targets=["sse2"])
    # The condition of this one's remedy is false: its table is shorter than its index can reach.
    sites = [site for site in first.sites if site.reason and site.function != "short_table"]
    cases = [case for case in target.cases if case.name in {site.function for site in sites}]
    assert cases
    keys = {key: [x for case in cases for x in getattr(case, listed)] for key, listed in NAMING.items()}
    policy = following(tmp_path / "p.toml", {site.policy_lines[0] for site in sites}, **keys)
    output = tmp_path / target.soname
    report = vectbin.harden(original, output, policy=policy, targets=["sse2"])
    assert report.exit_status == 0
    assert {site.address for site in sites} <= {site.address for site in report.hardened}
    digests, traces = list(map(digest_command, cases)), [trace_command(case, 3) for case in cases]
    assert ask(run_native, driver, output, digests) == ask(run_native, driver, original, digests)
    assert [Verdict.parse(x).leaks for x in ask(run_native, driver, output, traces).values()] == [set()] * len(cases)
