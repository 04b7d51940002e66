"""Extents that only another function of the file shows: an allocation, a filled array, or a field's range."""

import pytest

import vectbin
from tests.support import build
from tests.support.objects import remaining
from tests.support.run import run_native
from vectbin.results import assumptions

_LIBRARY = """
#include <stdlib.h>
#define FILL(to, n) for (int i = 0; i < n; i++) (to)[i] = i * step
__attribute__((noipa)) static void *must_get(size_t size) { return malloc(size) ?: (abort(), NULL); }
static const unsigned small[32] = {[3] = 1}, large[48] = {[3] = 2, [47] = 3};

__attribute__((used)) static unsigned *shared;
void shared_start(unsigned step) { shared = must_get(4 * 50); FILL(shared, 50); }
void shared_end(void) { free(shared); }
unsigned shared_get(unsigned n) { return shared[n]; }

struct heap { long size; unsigned *entries; };
struct heap *heap_new(unsigned step) {
    struct heap *made = must_get(sizeof *made);
    made->size = 1, made->entries = calloc(60, 4);
    FILL(made->entries, 60);
    return made;
}
unsigned heap_read(struct heap *heap, unsigned n) { return heap->entries[n] + heap->size; }

struct box { long mode; const unsigned *entries; };
void box_choose(struct box *box, int which) { box->mode = 2, box->entries = which ? large : small; }
unsigned box_pick(struct box *box, unsigned n) { return box->entries[n] + box->mode; }

void rotor_wire(unsigned *rotor, unsigned step) { FILL(rotor, 70); }
unsigned rotor_turn(const unsigned *rotor, unsigned n) { return rotor[n]; }

struct dial { long turns; unsigned at; };
void dial_set(struct dial *dial, unsigned to) { dial->turns = 0, dial->at = to & 63; }
unsigned dial_show(struct dial *dial, const unsigned *table) { return table[dial->at] + dial->turns; }

unsigned own_find(unsigned n, unsigned step) {
    unsigned *table = must_get(4 * 90), found;
    FILL(table, 90);
    return found = table[n], free(table), found;
}

unsigned unrelated(const unsigned *table, unsigned n) { return table[n]; }
struct lent { long mode; const unsigned *entries; };
void lent_choose(struct lent *lent, const unsigned *own) { lent->mode = 2, lent->entries = own ?: small; }
unsigned lent_look(struct lent *lent, unsigned n) { return lent->entries[n] + lent->mode; }
"""
_CALLER = """
#include <stdio.h>
void *heap_new();
int main(void) {
    static unsigned rotor[4000] = {[3999] = 9};
    long box[2], dial[2];
    void *heap = heap_new(5);
    shared_start(3), box_choose(box, 1), rotor_wire(rotor, 7);
    for (int n = 3; n < 48; n += 44) {
        dial_set(dial, n);
        printf("%u %u %u %u ", shared_get(n), heap_read(heap, n), box_pick(box, n), rotor_turn(rotor, n));
        printf("%u %u ", dial_show(dial, rotor), own_find(n, 2));
    }
    dial[1] = 3999;
    printf("%u %u", rotor_turn(rotor, 3999), dial_show(dial, rotor));
}
"""
_EXTENTS = {
    "shared_get:arg0": (200, assumptions.ALLOCATED_RANGE),
    "heap_read:arg1": (240, assumptions.ALLOCATED_RANGE),
    "box_pick:arg1": (192, assumptions.ALLOCATED_RANGE),
    "rotor_turn:arg1": (280, assumptions.WRITTEN_RANGE),
    "dial_show:arg0[8:12]": (256, assumptions.WRITTEN_RANGE),
    "own_find:arg0": (360, assumptions.ALLOCATED_RANGE),
}


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_each_source_of_a_size_and_a_stray_index(compiler, tmp_path):
    original = build.shared_library(tmp_path / "original" / "libf.so", _LIBRARY, compiler=compiler)
    secrets = [*_EXTENTS, "unrelated:arg1", "lent_look:arg1"]
    report = vectbin.harden(original, tmp_path / "libf.so", secrets=secrets, targets=["avx2"])
    assert sorted(function for function, _, _ in remaining(report)) == ["lent_look", "unrelated"]
    sizes = {site.function: site.extent.size for site in report.hardened}
    rules = {(guess.function, guess.rule) for guess in report.assumptions}
    for place, (size, rule) in _EXTENTS.items():
        function = place.partition(":")[0]
        assert size <= sizes[function] <= 2 * size and (function, rule) in rules
    caller = build.program(tmp_path / "caller", _CALLER, libraries=[original], flags=["-w", "-std=gnu99"])
    assert run_native([caller], env={"LD_LIBRARY_PATH": str(tmp_path)}).stdout == run_native([caller]).stdout != ""
