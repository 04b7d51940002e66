"""What vendors ship: commands with random output, addons, musl files, and processes that turn off dumping."""

import os
import shutil
import subprocess
import sys

import pytest

import vectbin
from tests.support.build import program, shared_library
from tests.verification.subjects import CIPHER, TABLE, cipher

HOST = """
#include <dlfcn.h>
#include <fcntl.h>
#include <poll.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>
#include <x86intrin.h>
int from_the_host = 1;
static long now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1000000000 + t.tv_nsec;
}
int main(int count, char **words) {
    unsigned char key[32];
    unsigned long nonce[8] = {0};
    if (strchr(words[2], 'u')) prctl(PR_SET_DUMPABLE, 0);
    if (strchr(words[2], 'r')) {
        struct iovec pieces[] = {{nonce + 2, 3}, {nonce + 3, 8}};
        int device = open("/dev/urandom", O_RDONLY);
        if (getrandom(nonce, 8, 0) + read(device, nonce + 1, 8) + readv(device, pieces, 2) != 27) return 1;
        memcpy(nonce + 4, (void *)getauxval(AT_RANDOM), 16);
        if (nonce[0] == nonce[1]) raise(SIGABRT);
    }
    if (strchr(words[2], 't')) {
        struct timeval day;
        struct timespec deadline;
        sem_t never;
        long start = now();
        gettimeofday(&day, 0);
        nonce[0] = time(0), nonce[1] = day.tv_usec, nonce[2] = start, nonce[3] = getpid(), nonce[4] = __rdtsc();
        poll(0, 0, 3);
        clock_gettime(CLOCK_REALTIME, &deadline);
        deadline.tv_sec += (deadline.tv_nsec += 3000000) / 1000000000, deadline.tv_nsec %= 1000000000;
        sem_init(&never, 0, 0);
        sem_timedwait(&never, &deadline);
        if (now() - start < 6000000 || kill(getpid(), 0)) raise(SIGABRT);
        while (now() - start < 8000000) {}
    }
    if (strchr(words[2], 'h')) __asm__ volatile("rdrand %0" : "=r"(nonce[0]));
    if (fread(key, 1, 32, stdin) != 32) return 1;
    for (int i = 0; i < 8; i++) printf("%lx ", nonce[i]);
    printf("%u\\n", ((unsigned (*)(void *))dlsym(dlopen(words[1], RTLD_NOW), words[3]))(key));
    return 0;
}
"""
ADDON = """
#include <sys/random.h>
extern int from_the_host;
unsigned leaves_a_leak(const unsigned char *key) { return two_lookups(key) + table[key[2]] + from_the_host; }
unsigned makes_a_key(void) {
    unsigned char key[2];
    return getrandom(key, 2, 0) == 2 ? table[key[0]] : 0;
}
"""
WITH_STATE = """
#include <errno.h>
#include <stdlib.h>
#include <sys/prctl.h>
static volatile __thread unsigned last;
__attribute__((constructor)) static void hide(void) { prctl(PR_SET_DUMPABLE, 0); }
void *with_state(const unsigned char *key) {
    unsigned char *copy = calloc(1, 40);
    hide();
    free(malloc(9));
    last = table[key[0]] + EXTRA, *copy = table[key[1]], errno = 7;
    return copy;
}
"""


@pytest.fixture(scope="module")
def addon(tmp_path_factory, best_target):
    original = cipher(tmp_path_factory.mktemp("addon"), extra=ADDON)
    return original, vectbin.harden(original, functions=["two_lookups"], targets=best_target).output


@pytest.fixture(scope="module")
def host(addon):
    return program(addon[0].with_name("host"), HOST, flags=["-O2", "-rdynamic"])


def through(host, files, ways="-", function="two_lookups", path="{file}", **policy):
    policy = policy or {"functions": [function]}
    return vectbin.verify(*files, command=[str(host), str(path), ways, function], **policy)


def without_privileges(*words):
    unprivileged = ["setpriv", "--bounding-set=-sys_ptrace", "--inh-caps=-sys_ptrace"] * (os.geteuid() == 0)
    return subprocess.run([*unprivileged, sys.executable, "-m", "vectbin", *words], capture_output=True, text=True)


@pytest.mark.parametrize("ways", ["r", "t"])
def test_a_command_with_random_output_is_judged(addon, host, ways):
    report = through(host, addon, ways)
    assert (report.exit_status, report.unreached) == (0, ()), report
    assert any("clocks" in note for note in report.notes) == (ways == "t")


def test_fixed_randomness_hides_neither_a_wrong_result_nor_a_leak(addon, host, tmp_path):
    wrong = through(host, (addon[0], cipher(tmp_path, TABLE[::-1], ADDON)), "rt")
    assert wrong.checks[0].difference.startswith("the standard output differs")
    assert [leak.function for leak in through(host, addon, "r", "leaves_a_leak").checks[0].leaks] == ["leaves_a_leak"]


def test_randomness_that_cannot_be_fixed_is_no_pass(addon, host):
    assert "differ between two runs" in through(host, addon, "h").checks[0].problem


def test_random_bytes_change_with_the_secret_if_the_policy_names_them(addon, host):
    report = through(host, addon, function="makes_a_key", secrets=["getrandom:arg0[:]"])
    assert [leak.function for leak in report.checks[0].leaks] == ["makes_a_key"]


def test_a_host_gets_the_file_under_test_in_place_of_its_own_copy(addon, host, tmp_path):
    installed = shutil.copy(addon[0], tmp_path / "addon.node")
    assert through(host, addon, path=installed).exit_status == 0
    wrong = cipher(tmp_path, TABLE[::-1], ADDON)
    assert through(host, (addon[0], wrong), path=installed).checks[0].verdict == "differs"
    assert "called no entry point" in through(host, addon, path=wrong).checks[0].problem
    assert installed.read_bytes() == addon[0].read_bytes()


def test_an_addon_without_its_host_names_the_remedy(addon):
    (check,) = vectbin.verify(*addon).checks
    assert "from_the_host; if its host defines that symbol, run the host with --command" in check.problem


def test_a_command_that_turns_off_dumping_needs_no_privilege(addon, host):
    result = without_privileges("verify", *addon, "--command", f"{host} {{file}} u two_lookups")
    assert (result.returncode, "PASS" in result.stdout) == (0, True), result


def with_state(folder, compiler, extra=0):
    source = CIPHER % ", ".join(map(str, TABLE)) + WITH_STATE
    return shared_library(folder / "libstate.so", source, compiler=compiler, flags=["-O2", f"-DEXTRA={extra}"])


@pytest.mark.parametrize("compiler", ["gcc", "musl-gcc"])
def test_generated_calls_under_each_c_library(compiler, tmp_path, best_target):
    original, functions = with_state(tmp_path, compiler), ["with_state"]
    hardened = vectbin.harden(original, functions=functions, targets=best_target).output
    result = without_privileges("verify", original, hardened)
    assert (result.returncode, "Reached 2 of 2" in result.stdout) == (0, True), result
    assert vectbin.verify(original, original, functions=functions).checks[0].verdict == "leaks"
    other = with_state(tmp_path / "other", compiler, 1)
    assert "thread" in vectbin.verify(original, other, functions=functions).checks[0].difference


def test_a_musl_addon_through_a_musl_host(tmp_path, best_target):
    original = cipher(tmp_path, extra=ADDON, compiler="musl-gcc")
    files = original, vectbin.harden(original, functions=["two_lookups"], targets=best_target).output
    host = program(tmp_path / "host", HOST, compiler="musl-gcc", flags=["-O2", "-rdynamic"])
    assert through(host, files, "rt", path=original).exit_status == 0
    assert "run the host with --command" in vectbin.verify(*files).checks[0].problem
