/* Every leak_* function lets the bytes at k reach an address, a branch or a division; no safe_* function does. */
#include <alloca.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef uint8_t u8;
#define APART static __attribute__((noinline))
#define LEAK(name) int leak_##name(const u8 *k, const u8 *t, size_t n, u8 *out)
#define SAFE(name) int safe_##name(const u8 *k, const u8 *t, size_t n, u8 *out)
#define EACH(count) for (size_t i = 0; i < (count); i++)
/* Keeps an object in memory. */
#define KEEP(object) __asm__ volatile("" : : "r"(object) : "memory")

struct pair { long a, b; };
struct big { long a[5]; };
struct stream { size_t used; u8 bytes[32]; const u8 *key; };
struct node { struct node *next; u8 value; };
static const u8 box[256] = {3, 1, 4, 1, 5};

APART void copy(u8 *to, const u8 *from, size_t n) { EACH(n) to[i] = from[i] ^ 1; }
APART int look(const u8 *t, const u8 *from, size_t n) { return t[from[n]]; }
APART struct pair make_pair(const u8 *k) { return (struct pair){1, k[0]}; }
APART struct big make_big(const u8 *k) { return (struct big){{1, 2, 3, k[0], 5}}; }
APART int take_big(struct big b, const u8 *t, size_t n) { return t[b.a[n & 3]]; }
APART double half(double x) { return x / 2; }
APART void absorb(struct stream *s, const u8 *from, size_t n) { EACH(n) s->bytes[s->used++] = from[i]; }
APART void point(const u8 **slot, const u8 *at) { *slot = at; }
APART void *allocate(size_t n) { return malloc(n); }
APART int both(u8 *a, u8 *b, const u8 *k, const u8 *t) { *a = *k; return t[*b]; }
APART int nth(int n, ...) {
    va_list list;
    va_start(list, n);
    int value = 0;
    while (n--) value = va_arg(list, int);
    va_end(list);
    return value;
}
APART int first(const u8 *k) { return k[0]; }
APART int zero(const u8 *k) { return 0; }

LEAK(copied) { u8 b[64]; copy(b, k, n); return t[b[9]]; }
LEAK(cleared_then_copied) { u8 b[64] = {0}; copy(b, k, n); return t[b[41]]; }
LEAK(cleared_then_memcpy) { uint32_t b[16] = {0}; memcpy(b, k, n); return t[b[5] & 255]; }
LEAK(words) { uint32_t b[8]; EACH(8) b[i] = i; KEEP(b); EACH(n) b[i] ^= k[i]; KEEP(b); return t[b[6] & 255]; }
LEAK(reversed) { u8 b[32]; EACH(n) b[31 - i] = k[i]; KEEP(b); return t[b[20]]; }
LEAK(from_the_end) { u8 b[32] = {0}; b[3] = k[0]; KEEP(b); return t[b[31 - n]]; }
LEAK(callee_reads) { u8 b[32] = {0}; b[17] = k[0]; return look(t, b, n); }
LEAK(variable_array) { u8 b[n]; copy(b, k, n); return t[b[n / 2]]; }
LEAK(alloca) { u8 *b = alloca(n); b[1] = k[0]; KEEP(b); return t[b[1]]; }
LEAK(aligned) { _Alignas(64) u8 b[64]; copy(b, k, 64); return t[b[n]]; }
LEAK(aligned_by_hand) { u8 b[96], *p = (u8 *)((uintptr_t)(b + 31) & -32); copy(p, k, 32); return t[p[5]]; }
LEAK(heap) { u8 *b = allocate(n); copy(b, k, n); return t[b[3]]; }
LEAK(reallocated) { u8 *b = malloc(8); b[0] = k[0]; b = realloc(b, n); return t[b[0]]; }
LEAK(pair) { return t[make_pair(k).b]; }
LEAK(returned_structure) { return t[make_big(k).a[3]]; }
LEAK(passed_structure) { return take_big(make_big(k), t, n); }
LEAK(double) { return t[(int)half(k[0])]; }
LEAK(long_double) { volatile long double x = k[0]; return t[(int)(x * 0.5L)]; }
LEAK(wide_division) { return (((unsigned __int128)k[0] << 64) / n) >> 3; }
LEAK(stream) { struct stream s = {0}; absorb(&s, k, n); return t[s.bytes[7]]; }
LEAK(out_pointer) { const u8 *p = t; point(&p, k); return t[*p]; }
LEAK(copied_pointer) { const u8 *a[4] = {k, k, k, k}, *b[4] = {t, t, t, t}; memcpy(b, a, n & 31); return t[*b[1]]; }
LEAK(pointer_array) { const u8 *a[3] = {t, k, out}; KEEP(a); return t[*a[n]]; }
LEAK(masked_pointer) { return t[*(u8 *)(((uintptr_t)k & n) | ((uintptr_t)out & ~n))]; }
LEAK(masked_or_plain) { const u8 *p = out; if (t[0]) p = (u8 *)((uintptr_t)k ^ n); KEEP(p); return t[*p]; }
LEAK(aliased) { u8 b[2] = {0}; return both(b, b + (n & 1), k, t); }
LEAK(variadic_register) { return t[nth(n, 1, k[0])]; }
LEAK(variadic_stack) { return t[nth(n, 1, 2, 3, 4, 5, 6, 7, k[0])]; }
LEAK(list) {
    struct node c = {0, k[0]}, b = {&c, 1}, a = {&b, 2}, *p = &a;
    KEEP(p);
    while (n--) p = p->next;
    return t[p->value];
}
LEAK(static) { static u8 b[32]; copy(b, k, n); return t[b[31]]; }
LEAK(static_words) { static uint32_t b[8]; EACH(n) b[i] = k[i]; KEEP(b); return t[b[5]]; }
LEAK(thread_local) { static __thread u8 b[8]; b[1] = k[0]; KEEP(b); return look(t, b, 1); }
LEAK(through_output) { copy(out, k, n); return t[out[5]]; }
LEAK(chosen_function) { static int (*const f[])(const u8 *) = {zero, first}; return t[f[n & 1](k)]; }
LEAK(switch) {
    switch (n) {
    case 0: return t[9];
    case 1: return t[5] + 1;
    case 2: return out[1];
    case 3: return t[k[0]];
    case 4: return out[7] * 3;
    case 5: return 77;
    }
    return 0;
}
LEAK(bit_field) { struct { unsigned a : 3, b : 7; } s = {1, k[0]}; KEEP(&s); return t[s.b]; }
LEAK(vectorised_sum) { u8 sum = 0; EACH(n) sum += k[i]; return t[sum]; }
LEAK(late_in_a_loop) { int a = 0, b = 0, c = 0, r = 0; EACH(n) { r += t[a]; a = b; b = c; c = k[i]; } return r; }
LEAK(atomic) { int x = 0; __atomic_fetch_add(&x, k[0], __ATOMIC_SEQ_CST); KEEP(&x); return t[x]; }
LEAK(string_copy) { char b[32]; strcpy(b, (const char *)k); return t[(u8)b[0]]; }
LEAK(in_place) { EACH(16) out[i] = t[i] ^ k[i]; return box[t[3]]; }
LEAK(in_place_by_callee) { copy(out, k, n); return look(box, t, n / 2); }
LEAK(in_place_words) { *(uint64_t *)out = *(const uint64_t *)k; KEEP(0); return box[*(const uint32_t *)t >> 24]; }
LEAK(back_in_local) { u8 b[32] = {0}; memcpy(b, k, 8); KEEP(b); return t[(b + 16)[(int)n]]; }
LEAK(back_in_global) { static u8 b[32]; b[1] = k[0]; KEEP(b); return t[(b + 16)[(long)n]]; }
LEAK(back_in_heap) { u8 *b = calloc(32, 1); b[1] = k[0]; KEEP(b); return look(t, b + 16, n); }
LEAK(stored_back) { u8 b[32] = {0}; KEEP(b); (b + 16)[(long)n] = k[0]; KEEP(b); return t[b[2]]; }
LEAK(next_word) { struct { uint64_t lo, hi; } s = {0, 0}; memcpy(&s, k, n); return t[s.hi >> 56]; }
LEAK(next_of_other_size) { struct { u8 b[12]; uint32_t x; } s; s.x = 0; memcpy(&s, k, n); return s.x & 1 ? t[3] : (*out = 4); }
LEAK(next_preset) { struct { uint32_t a; uint64_t b; } s = {1, 2}; memcpy(&s, k, n); return box[s.b & 255]; }
LEAK(next_from_argument) { struct { uint64_t lo, hi; } s = {n, *(uint64_t *)t}; memcpy(&s, k, n); return box[s.hi & 255]; }
LEAK(next_by_loop) { struct { uint64_t w[3]; uint32_t x; } s = {0}; EACH(n) ((u8 *)&s)[i] = k[i]; return t[s.x >> 24]; }
LEAK(next_by_callee) { struct { uint64_t w[9]; uint32_t x; } s = {0}; copy((u8 *)&s, k, n); return t[s.x >> 24]; }
LEAK(next_in_argument) { memcpy(out, k, n); return box[((uint64_t *)out)[1] >> 56]; }
LEAK(next_tested) { memcpy(out, k, n); return ((uint64_t *)out)[1] & 4 ? t[3] : (*out = 4); }

SAFE(xor) { EACH(n) out[i] = t[i] ^ k[i]; return 0; }
SAFE(compare) { u8 d = 0; EACH(n) d |= k[i] ^ t[i]; return d; }
SAFE(other_array) { u8 a[16], b[16]; memcpy(a, k, 16); memcpy(b, out, 16); KEEP(a); KEEP(b); return t[b[n & 15]]; }
SAFE(overwritten) { u8 b[16]; memcpy(b, k, 16); KEEP(b); memset(b, 0, 16); KEEP(b); return t[b[3]]; }

/* A copy of unknown length runs on into a member that held a computed value, and so looks like a spill slot. */
struct tagged { u8 head[16]; unsigned tag; };
#define TAGGED(value) struct tagged s; s.tag = (value); memcpy(&s, k, n)
APART unsigned tag_of(const u8 *k, size_t n, const u8 *t) { TAGGED(*t * 3); return s.tag; }
LEAK(member) { TAGGED(*t * 3); return box[s.tag & 255]; }
LEAK(member_from_length) { TAGGED(n * 3); return box[s.tag & 255]; }
LEAK(member_checked) { TAGGED(*t * 3); return s.tag < 256 ? t[s.tag] : 0; }
LEAK(member_tested) { TAGGED(*t & 15); if (s.tag & 1) *(volatile u8 *)out = 1; return 0; }
LEAK(member_returned) { return t[tag_of(k, n, t) & 255]; }
LEAK(member_by_loop) { struct tagged s; s.tag = *t * 3; EACH(n) ((u8 *)&s)[i] = k[i] ^ 0x5c; return t[s.tag & 255]; }
LEAK(member_narrow) { struct { u8 head[16], tag; } s; s.tag = *t & 15; memcpy(&s, k, n); return t[s.tag]; }
LEAK(member_of_union) {
    union { u8 bytes[20]; struct tagged as; } s;
    s.as.tag = *t * 3;
    EACH(n) s.bytes[i] = k[i] + 1;
    return t[s.as.tag & 255];
}
SAFE(counter_beside_copy) { u8 b[64]; int x = 0; EACH(n) { b[i] = k[i]; x += box[i & 255]; } KEEP(b); return x; }
SAFE(round_beside_copy) { u8 b[64]; int x = 0; for (int r = 0; r < 10; r++) { memcpy(b, k, n); KEEP(b); x += box[r]; } return x; }
SAFE(length_beside_copy) { u8 b[64]; size_t at = n & ~3ul; memcpy(b, k, at); b[at] = 0x80; KEEP(b); return 0; }
SAFE(step_beside_copy) { u8 b[64]; int at = 0, x = 0; EACH(n) { b[i] = k[i]; if (t[i]) x += box[at++]; } KEEP(b); return x; }
LEAK(member_stepped) { TAGGED(*t * 3); s.tag++; KEEP(&s); return box[s.tag & 255]; }
