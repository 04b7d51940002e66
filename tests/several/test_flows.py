"""Secrets are followed between the files that are named, and no output relies on another."""

import os
import shutil
import subprocess

import pytest

import vectbin
from tests.several.subjects import MAIN, PRELUDE, SECRETS, TARGETS, library, other_core, places
from tests.support import build

FRONT, CORE = "libfront.so", "libcore.so"


def scan(files, *secrets):
    return vectbin.scan(files, secrets=secrets, targets=TARGETS)


def test_a_secret_is_followed_both_ways(report):
    in_core = {(CORE, name) for name in ("by_argument", "passed_back", "?")}
    in_front = {(FRONT, name) for name in ("of_result", "of_memory", "of_global", "of_lent", "of_shared", "?")}
    assert places(report.hardened) == in_core | in_front
    assert report.exit_status == 0


def test_a_path_names_the_file_of_each_step(report, pair):
    site = next(site for site in report.sites if site.function == "by_argument")
    assert site.secret == "seal:arg0[0:1]"
    assert list(dict.fromkeys(step.file for step in site.path)) == [FRONT, CORE]
    for step in site.path:
        file = pair[0].with_name(step.file)
        listing = subprocess.check_output(["objdump", "-d", f"--start-address={step.address}", file], text=True)
        assert f"{step.address:x}:" in listing


@pytest.mark.parametrize("beside", ["output", "original", "another build"])
def test_an_output_works_beside_any_build_of_the_other(report, pair, tmp_path, beside):
    front, core = pair
    program = build.program(tmp_path / "main", MAIN, libraries=[front], flags=[f"-Wl,-rpath-link,{front.parent}"])
    plain = other_core(tmp_path / "other") if beside == "another build" else core

    def printed(*files):
        for file in files:
            shutil.copy(file, tmp_path)
        environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
        keys = (bytes(range(8)), b"\xc8\x02\xc7\x01\x00\xc8\x03\x00", b"c" * 8)
        return [subprocess.check_output([program], input=key, env=environment) for key in keys]

    new_front, new_core = (part.output for part in report.files)
    assert printed(new_front, new_core if beside == "output" else plain) == printed(front, plain)
    assert printed(front, new_core) == printed(front, core)


def test_the_order_of_the_files_changes_no_byte(report, pair, tmp_path):
    again = vectbin.harden(pair[::-1], tmp_path, secrets=SECRETS, targets=TARGETS)
    assert [part.output_file for part in again.files] == [part.output_file for part in report.files[::-1]]


def test_a_secret_that_leaves_for_another_file_remains_and_names_it(pair, tmp_path):
    calls = [site for site in scan(pair[0], *SECRETS).sites if "the import" in (site.reason or "")]
    assert {site.remedy for site in calls} == {f"to follow it into libcore.so, add {pair[1]} to the files"}
    alone = scan(shutil.copy(pair[0], tmp_path), *SECRETS)
    assert "to follow it, add libcore.so to the files" in {site.remedy for site in alone.sites}


def test_an_export_is_judged_by_the_sites_in_every_file(tmp_path):
    source = "int bounded(int k) { return box[k & 255]; } int endless(const u8 *t, long k) { return t[k]; }"
    core = library(tmp_path, CORE, source)
    source = """int bounded(int), endless(const u8 *, long);
    int f(int k) { return bounded(k) + 1; } int g(const u8 *t, long k) { return endless(t, k) + box[k & 255]; }"""
    report = scan([library(tmp_path, FRONT, source, [core]), core], "f:arg0", "g:arg1")
    assert {export.name: export.status for export in report.exports} == {"f": "hardened", "g": "leaking"}


def test_a_key_in_another_file_s_handle_is_followed_to_its_readers(tmp_path):
    source = """void *malloc(unsigned long); struct cipher { long rounds; u8 key[16]; };
    struct cipher *cipher_new(const u8 *key) {
        struct cipher *c = malloc(sizeof *c);
        c->rounds = 3, __builtin_memcpy(c->key, key, 16);
        return c;
    }
    int cipher_run(const struct cipher *c) { return box[c->key[c->rounds & 15]]; }"""
    core = library(tmp_path, CORE, source)
    source = """void *cipher_new(const u8 *); int cipher_run(void *); static void *kept;
    void start(const u8 *key) { kept = cipher_new(key); } int step(void) { return cipher_run(kept) + 1; }"""
    front = library(tmp_path, FRONT, source, [core])
    report = vectbin.harden([front, core], tmp_path / "out", secrets=["start:arg0[:]"], targets=TARGETS)
    assert (places(report.hardened), report.exit_status) == ({(CORE, "cipher_run")}, 0)
    main = """long read(); void start(char *); int step(void);
    int main(void) { char k[16]; read(0, k, 16); start(k); return step(); }"""
    program = build.program(tmp_path / "main", main, libraries=[front, core])
    assert vectbin.verify([front, core], tmp_path / "out", command=[str(program)]).unreached == ()


def test_no_region_inlines_another_file(tmp_path):
    core = library(tmp_path, CORE, "int step(int x) { return x + 1; }")
    front = library(tmp_path, FRONT, "int step(int); int f(int k, int x) { return k ? step(x) * 2 : x; }", [core])
    (site,) = scan([front, core], "f:arg0").sites
    assert "the call of step at" in site.reason


def test_a_call_returns_even_if_this_build_of_the_callee_does_not(tmp_path):
    core = library(tmp_path, CORE, "void abort(void); void check(void) { abort(); }")
    source = "void check(void); int f(int k) { check(); return box[k & 255]; }"
    front = library(
        tmp_path, FRONT, source + "int g(int k, int n) { if (n) check(); return box[k & 255] + n; }", [core]
    )
    vectbin.harden([front, core], tmp_path / "out", secrets=["g:arg0"], targets=TARGETS)
    library(tmp_path / "out", CORE, "void check(void) {}")
    main = build.program(tmp_path / "main", "int g(int, int); int main(void) { return g(2, 1); }", libraries=[front])
    assert subprocess.run([main], env={"LD_LIBRARY_PATH": str(tmp_path / "out")}).returncode == 10


def test_an_import_goes_to_the_version_that_it_asks_for(tmp_path):
    script = tmp_path / "versions"
    script.write_text("OLD { global: mix; }; NEW { global: mix; } OLD;")
    versioned = """int old(int k) { return box[k & 255]; } int new(int k) { return k; }
    __asm__(".symver old, mix@OLD\\n.symver new, mix@@NEW");"""
    core = library(tmp_path, CORE, versioned, flags=[f"-Wl,--version-script={script}"])
    source = """int mix(int), first(int); __asm__(".symver first, mix@OLD");
    int f(int k) { return first(k) + 1; } int g(int k) { return mix(k) + 1; }"""
    front = library(tmp_path, FRONT, source, [core])
    assert [site.file for site in scan([front, core], "f:arg0").sites] == [CORE]
    assert not scan([front, core], "g:arg0").sites


def test_an_export_of_a_file_that_is_not_loaded_does_not_count(tmp_path):
    real = library(tmp_path / "elsewhere", CORE, "int mix(int k) { return box[k & 255]; }")
    namesake = library(tmp_path, "libother.so", "int mix(int k) { return k; }")
    front = library(tmp_path, FRONT, "int mix(int); int f(int k) { return mix(k) + 1; }", [real])
    (site,) = scan([front, namesake], "f:arg0").sites
    assert site.reason == "a secret reaches the import mix"


def test_a_library_need_not_list_the_one_that_it_calls(tmp_path):
    core = library(tmp_path, CORE, "int mix(int k) { return box[k & 255]; }")
    front = library(tmp_path, FRONT, "int mix(int); int f(int k) { return mix(k) + 1; }")
    assert places(scan([front, core], "f:arg0").sites) == {(CORE, "mix")}


def test_thread_local_variables_of_two_files_are_apart(tmp_path):
    source = "static __thread volatile int mine; "
    core = library(tmp_path, CORE, source + "void clear(void) { mine = 0; }")
    front = library(
        tmp_path,
        FRONT,
        source + "void clear(void); int f(int k) { mine = k; clear(); return box[mine & 255]; }",
        [core],
    )
    assert places(scan([front, core], "f:arg0").sites) == {(FRONT, "f")}


def test_a_program_is_followed_into_its_library_and_back(tmp_path):
    source = """int setting; __attribute__((weak)) int hook(int k) { return 0; }
    int run(int k) { return hook(k) + 1; } int of_setting(void) { return box[setting & 255]; }"""
    core = library(tmp_path, CORE, source)
    main = """long read(int, void *, long); extern int setting; int run(int), of_setting(void);
    int hook(int k) { return box[k & 255]; }
    int main(void) { int k; read(0, &k, 4); setting = k; return run(k) + of_setting(); }"""
    program = build.program(tmp_path / "app", PRELUDE + main, libraries=[core], flags=["-O2", "-pie", "-fPIE"])
    report = vectbin.harden([core, program], tmp_path / "out", targets=TARGETS)
    assert places(report.hardened) == {("app", "app!hook"), (CORE, "of_setting")}
    assert vectbin.verify([core, program], tmp_path / "out", secret_bytes=4).exit_status == 0
