"""Entry points that start, wake and wait for other threads and processes."""

import pytest

import vectbin
from tests.support.build import program
from tests.verification.subjects import cipher

EXTRA = """
#include <pthread.h>
#include <semaphore.h>
#include <sys/wait.h>
#include <unistd.h>
typedef const unsigned char *key;
static void *hardened_work(void *k) { return (void *)(long)two_lookups(k); }
static void *leaky_work(void *k) { return (void *)(long)table[((key)k)[5]]; }
static long in_threads(void *(*work)(void *), key k) {
    pthread_t threads[3]; long sum = 0; void *result;
    for (int i = 0; i < 3; i++) pthread_create(threads + i, 0, work, (void *)(k + i));
    for (int i = 0; i < 3; i++) pthread_join(threads[i], &result), sum += (long)result;
    return sum;
}
long joins(key k) { return in_threads(hardened_work, k); }
long joins_a_leak(key k) { return in_threads(leaky_work, k); }

static sem_t asked, answered; static key job; static volatile long answer, done;
void *serve(void *unused) { for (;;) sem_wait(&asked), answer = two_lookups(job), sem_post(&answered), done = 1; }
long asks(key k) { job = k; sem_post(&asked); sem_wait(&answered); return answer; }
long spins(key k) { job = k; sem_post(&asked); while (!done); return answer; }
long starts_a_pool(key k) { pthread_t thread; pthread_create(&thread, 0, serve, 0); return asks(k); }
long forks_a_leak(key k) { int status; if (!fork()) _exit(table[k[5]]); wait(&status); return status; }
"""
CALLER = """
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
void *serve(void *);
int main(int count, char **words) {
    unsigned char key[32];
    pthread_t thread;
    if (fread(key, 1, 32, stdin) != 32) return 1;
    if (*words[1] == '+') pthread_create(&thread, 0, serve, 0), words[1]++;
    printf("%ld\\n", ((long (*)(void *))dlsym(RTLD_DEFAULT, words[1]))(key));
    return 0;
}
"""


@pytest.fixture(scope="module")
def files(tmp_path_factory, best_target):
    original = cipher(tmp_path_factory.mktemp("threads"), extra=EXTRA)
    return original, vectbin.harden(original, functions=["two_lookups"], targets=best_target).output


@pytest.fixture(scope="module")
def caller(files):
    return str(program(files[0].with_name("caller"), CALLER, libraries=[files[0]]))


@pytest.mark.parametrize("word", ["joins", "+asks", "+spins", "starts_a_pool", "joins_a_leak", "forks_a_leak"])
def test_command(files, caller, word):
    report = vectbin.verify(*files, functions=[word.lstrip("+"), "two_lookups"], command=[caller, word])
    (check,) = report.checks
    assert "load" in {leak.channel for leak in check.original_leaks}, check
    if word.endswith("leak"):
        assert [leak.channel for leak in check.leaks] == ["load"]
    else:
        assert (check.verdict, report.unreached) == ("holds", ()), check


def test_generated_calls(files):
    report = vectbin.verify(*files, secrets=["joins:arg0[0:16]", "joins_a_leak:arg0[0:16]"])
    verdicts = {check.subject: check.verdict for check in report.checks}
    assert (verdicts["joins"], verdicts["joins_a_leak"]) == ("holds", "leaks")
    assert report.unreached == ()


def test_generated_call_that_leaves_a_thread_is_no_pass(files):
    (check,) = vectbin.verify(*files, secrets=["starts_a_pool:arg0[0:16]"], timeout=1).checks
    assert "left a thread running" in check.problem
