"""Algorithms as a textbook has them, with only the secret named."""

import pytest

from tests.passes.run_time.support import calling, hardened
from tests.support.objects import failures, remaining

_SOURCE = """
APART long bubble_sort(const uint32_t *from, uint32_t *v, int n) {
    memcpy(v, from, 4 * n);
    for (int i = 0; i < n; i++)
        for (int j = 0; j + 1 < n - i; j++)
            if (v[j] > v[j + 1]) { uint32_t held = v[j]; v[j] = v[j + 1], v[j + 1] = held; }
    return 0;
}
APART long selection_sort(const uint32_t *from, uint32_t *v, int n) {
    memcpy(v, from, 4 * n);
    for (int i = 0; i < n - 1; i++) {
        int least = i;
        for (int j = i + 1; j < n; j++) least = v[j] < v[least] ? j : least;
        uint32_t held = v[i];
        v[i] = v[least], v[least] = held;
    }
    return 0;
}
APART long characters(const uint8_t *text, int n) {
    int count = 0;
    for (int i = 0; i < n; count++) i += text[i] < 128 ? 1 : text[i] < 224 ? 2 : text[i] < 240 ? 3 : 4;
    return count;
}
APART long consume(const uint8_t *stream, unsigned wanted, int n) {
    long sum = 0;
    for (int i = 0, at = 0; i < n; i++)
        if (wanted >> i & 1) sum = 3 * sum + stream[at++];
    return sum;
}
APART long union_find(const uint8_t *edges) {
    uint8_t parent[8] = {0, 1, 2, 3, 4, 5, 6, 7};
    for (int i = 0; i < 3; i++) {
        int x = edges[2 * i] & 7, y = edges[2 * i + 1] & 7;
        for (int k = 0; k < 8 && parent[x] != x; k++) x = parent[x];
        parent[x] = y < x ? y : x;
    }
    return parent[7] + 8 * parent[6];
}
APART long partition(const uint32_t *from, uint32_t *v, int n) {
    memcpy(v, from, 4 * n);
    uint32_t pivot = v[n - 1], held;
    int below = 0;
    for (int j = 0; j < n - 1; j++)
        if (v[j] < pivot) held = v[below], v[below++] = v[j], v[j] = held;
    v[n - 1] = v[below], v[below] = pivot;
    return below;
}
APART long ring_buffer(const uint8_t *t, unsigned n, unsigned head, unsigned s) {
    unsigned at = head + s % n;
    return t[at >= n ? at - n : at];
}
APART long bucket(const uint8_t *t, unsigned n, unsigned width, unsigned s) { return t[s % n / width]; }
APART long first_of_variable(unsigned s, unsigned n) {
    uint32_t local[n];
    memset(local, 1, sizeof local);
    local[s % n] = 2;
    if (s & 256) { __asm__ volatile("" ::: "memory"); local[0] ^= s; }
    return local[0] + local[n - 1];
}
"""
_CALLS = {
    "bubble_sort": "(void *)a, (void *)b, 2 + p % 4",
    "selection_sort": "(void *)a, (void *)b, 2 + p % 4",
    "characters": "a, 1 + p % 9",
    "consume": "a, s, 1 + p % 9",
    "union_find": "a",
    "partition": "(void *)a, (void *)b, 2 + p % 4",
    "ring_buffer": "a, 9, p % 9, s",
    "bucket": "a, 1 + p % 99, 1 + p % 3, s",
    "first_of_variable": "s, 1 + p % 9",
}


@pytest.mark.parametrize(("build", "names"), [("gcc -O2", _CALLS), ("clang -O2", ["characters", "consume"])])
def test_results_and_traces(build, names, comparer, tmp_path):
    cases = {name: case._replace(b=704) for name, case in calling(_CALLS).items() if name in names}
    original, report = hardened(tmp_path, cases, _SOURCE, build, "avx2")
    assert remaining(report) == []
    assert failures(comparer, original, cases) == []
