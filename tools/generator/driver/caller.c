#define _GNU_SOURCE
#include "caller.h"
#include <err.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <xmmintrin.h>

enum { COMMITTED = 24, VECTOR_STATE = 0xe6, GENERAL_AT = PAGE - 128 };

void call_stepping(void (*body)(void)); /* in the tracer */
void throw_int(int value);
bool catch_int(void (*body)(void), uint32_t *value);

struct call call;

static char **options;
static uint8_t *pages[OBJECTS], *items;
static struct { uint8_t *pages; bool used, armed; enum placing { FIRST, LAST, ACROSS } placing; } heap;
static struct { uint32_t s, p; double d; struct wide wide; } values;
static struct { uint32_t result, way_out, mxcsr; } ending;
static jmp_buf rejected;
static bool throws;
static ucontext_t clean, outside;

static const char *option(const char *name, char end)
{
    size_t length = strlen(name);
    for (char **word = options; *word; word++)
        if (!strncmp(*word, name, length) && (*word)[length] == end)
            return *word + length;
    return NULL;
}

bool has(const char *name) { return option(name, 0); }
unsigned amount(const char *name) { return option(name, '=') ? atoi(option(name, '=') + 1) : 0; }

unsigned secret_bytes(enum object object)
{
    static const char *const names[OBJECTS] = {"bytes", "words", "key", "material", "extra"};
    return amount(names[object]);
}

static void protect(void *start, size_t size, int rights)
{
    if (mprotect(start, size, rights))
        err(2, "mprotect");
}

static uint8_t *guarded(size_t size)
{
    uint8_t *start = (uint8_t *)mmap(NULL, size + 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + PAGE;
    protect(start, size, PROT_READ | PROT_WRITE);
    return start;
}

void start_caller(char **words)
{
    options = words, throws = has("exceptions");
    for (int n = 0; n < OBJECTS; n++)
        pages[n] = guarded(PAGE);
    items = guarded(ITEM_PAGES * PAGE);
    heap.pages = guarded(HEAP_PAGES * PAGE), heap.used = has("heap");
    call.stack = guarded(STACK);
    getcontext(&clean); /* before any register can hold a secret */
}

/* Arguments */

static uint32_t mix(uint32_t a, uint32_t b)
{
    uint64_t x = (a * 0x100000001ull + 1) * 0x9e3779b97f4a7c15 + b * 0xd6e8feb86659fd93;
    return (x ^ x >> 31) * 0xd6e8feb86659fd93 >> 32;
}

/* Secrets 1 and 2 are all zeros and all ones. Every fifth of the rest has few bits set, so that values coincide. */
bool is_random(unsigned n) { return n != 1 && n != 2 && n % 5 != 4; }

static uint32_t number(unsigned n, unsigned place)
{
    return n == 1 ? 0 : n == 2 ? -1u : mix(n, place) & (is_random(n) ? -1u : 7);
}

/* The first `varying` bytes depend on `n`. */
static void fill(void *to, unsigned size, unsigned varying, unsigned n, unsigned place)
{
    for (unsigned i = 0; i < size; i++)
        ((uint8_t *)to)[i] = number(i < varying ? n : 0, 100 * place + i / 4) >> i % 4 * 8;
}

static unsigned size_of_extra(void)
{
    if (has("board"))
        return sizeof(struct board);
    if (has("tally"))
        return sizeof(struct tally);
    return has("short") ? 4 * (values.p % 8 + 1) : has("late") ? COMMITTED : has("input") ? BYTES : 4 * WORDS;
}

/* Where `size` bytes lie in some pages: beside the guard page at either end, or across the first boundary. */
static uint8_t *placed(uint8_t *start, size_t pages, size_t size, size_t alignment, enum placing placing)
{
    size_t across = size < 2 * PAGE ? PAGE - size / 2 : 0;
    return start + ((placing == FIRST ? 0 : placing == LAST ? pages * PAGE - size : across) & -alignment);
}

/* The array has `p` elements. In a `struct vector` they are also as many whole rows as fit. */
static void lay_out_items(enum placing placing, unsigned n, bool traced)
{
    size_t size = values.p * amount("item"), width = values.p ? 1 + mix(values.p, 5) % (values.p / 2 + 1) : 1;
    uint8_t *start = placed(items, ITEM_PAGES, size, amount("item"), placing);
    memset(items, PAINT, ITEM_PAGES * PAGE);
    fill(start, size, !traced || has("secret-items") ? size : 0, n, OBJECTS + 2);
    if (has("vector"))
        memcpy(call.at[AT_EXTRA], (size_t[]){(size_t)start, values.p, values.p / width, width}, 4 * sizeof(size_t));
    else
        call.at[AT_EXTRA] = start;
}

static void lay_out(unsigned layout, unsigned n, bool traced)
{
    static const double doubles[] = {1.5, 0, 1e300, -2, 1e-300, 0.1, 1e160};
    const unsigned sizes[OBJECTS] = {BYTES, 4 * WORDS, KEY, KEY, size_of_extra()};
    for (enum object object = 0; object < OBJECTS; object++) {
        bool shifted = has("unaligned") && object <= AT_KEY && layout % 3 == 2;
        bool at_end = layout % 2 || (object == AT_EXTRA && has("late"));
        unsigned gap = shifted ? 1 + layout / 3 % 3 : 0;
        call.at[object] = pages[object] + (at_end ? PAGE - sizes[object] - gap : gap);
        if (object == AT_EXTRA && has("handle") && !call.fresh)
            continue;
        protect(pages[object], PAGE, PROT_READ | PROT_WRITE);
        memset(pages[object], PAINT, PAGE);
        fill(call.at[object], sizes[object], traced ? secret_bytes(object) : PAGE, n, object + 1);
    }
    if (has("handle"))
        call.at[AT_EXTRA] = pages[AT_EXTRA];
    values.s = number(!traced || has("s") ? n : 0, 0);
    values.d = doubles[(!traced || has("d") ? n : layout) % (sizeof doubles / sizeof *doubles)];
    fill(&values.wide, sizeof values.wide, !traced || has("wide") ? PAGE : 0, n, OBJECTS + 1);

    if (has("overlap") && !traced && layout % 4 == 3)
        call.at[AT_BYTES] = call.at[AT_WORDS] + layout / 4 % 16;
    if (has("input") && layout % 4 != 1)
        call.at[AT_EXTRA] = call.at[AT_BYTES];
    heap.placing = traced && layout == 0 ? ACROSS : layout % 3;
    if (amount("item"))
        lay_out_items(traced && !has("across-pages") ? layout / 2 % 2 : heap.placing, n, traced);
    if (heap.used) {
        protect(heap.pages, HEAP_PAGES * PAGE, PROT_READ | PROT_WRITE);
        memset(heap.pages, PAINT, HEAP_PAGES * PAGE);
    }
    uint8_t *key = call.at[AT_KEY];
    key[1] %= BINS;
    if ((uintptr_t)call.at[AT_BYTES] % 16)
        key[0] &= ~ALIGNED;
    if (has("option") && !traced && !(key[0] & USABLE))
        call.at[AT_EXTRA] = NULL;
    if (has("read-only") && !traced && !(key[0] & USABLE))
        protect(pages[AT_EXTRA], PAGE, PROT_READ);
    if (has("late"))
        protect(pages[AT_EXTRA] + PAGE, PAGE, PROT_NONE);
    if (has("tally") || has("board"))
        memset(call.at[AT_EXTRA], 0, sizes[AT_EXTRA]);
    watched = has("board") ? (struct board *)call.at[AT_EXTRA] : NULL;
    if (watched)
        watched->ready = has("busy");
    protect(pages[AT_KEY], PAGE, PROT_READ);
    protect(pages[AT_MATERIAL], PAGE, PROT_READ);
}

void choose_input(unsigned input)
{
    static const unsigned lengths[] = {0, 1, 2, 3, 7, 8, 16, 17, 31, 33, 64, 100, 257, 1024, 1, 5, 1500};
    values.p = mix(input, 99) & (input % 8 == 7 ? 7 : -1);
    if (amount("item"))
        values.p = lengths[input % (sizeof lengths / sizeof *lengths)];
    lay_out(input, input, false);
}

bool has_lengths(void) { return amount("item") || has("heap") || has("vla"); }

void choose_secret(unsigned round, unsigned secret)
{
    static const unsigned lengths[] = {11, 1, 6};
    values.p = amount("item") ? lengths[round % 3] : has_lengths() ? 4 + 7 * round : mix(round, 77);
    lay_out(2 * round, secret, true);
}

/* Imports */

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), __libc_free(void *);

/* A call's first allocation has guard pages, and the same address for every secret. Once freed it is inaccessible. */
static void *allocate(size_t size)
{
    heap.armed = false;
    return placed(heap.pages, HEAP_PAGES, size, _Alignof(max_align_t), heap.placing);
}

void *malloc(size_t size) { return heap.armed ? allocate(size) : __libc_malloc(size); }

void *calloc(size_t count, size_t size)
{
    if (!heap.armed)
        return __libc_calloc(count, size);
    return memset(allocate(count * size), 0, count * size);
}

void free(void *start)
{
    if (heap.pages && (uintptr_t)start - (uintptr_t)heap.pages < HEAP_PAGES * PAGE)
        protect(heap.pages, HEAP_PAGES * PAGE, PROT_NONE);
    else
        __libc_free(start);
}

void commit(void) { protect(pages[AT_EXTRA] + PAGE, PAGE, PROT_READ); }

void require(int condition)
{
    if (condition)
        return;
    if (throws)
        throw_int(77);
    _longjmp(rejected, 1);
}

uint32_t screen(uint32_t a, uint32_t b, uint32_t c, uint32_t d, uint32_t e, uint32_t f, uint32_t g, uint32_t h)
{
    require(a % 3);
    return b + 2 * c + 3 * d + 4 * e + 5 * f + 6 * g + 7 * h;
}

/* The call */

static inline void clear_vectors(void)
{
    static _Alignas(64) uint32_t initial[PAGE / 4] = {[6] = MASKED};
    __asm__ volatile("xrstor %0" : : "m"(initial), "a"(VECTOR_STATE), "d"(0) : "memory");
}

/* The general registers that a callee may change, and all vector and mask registers. */
static inline void save_registers(void)
{
    __asm__ volatile(".set .Lat, %c0\n"
                     ".irp name, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11\n"
                     "    mov %%\\name, .Lat(%1)\n"
                     "    .set .Lat, .Lat + 8\n"
                     ".endr\n"
                     "mov %2, %%eax; xor %%edx, %%edx; xsave (%1)"
                     : : "i"(GENERAL_AT), "b"(call.registers), "i"(VECTOR_STATE) : "rax", "rdx", "memory");
}

static void invoke(void)
{
    clear_vectors();
    _mm_setcsr(call.mxcsr);
    if (call.fresh && call.library->setup)
        call.library->setup(call.at[AT_EXTRA], call.at[AT_MATERIAL]);
    heap.armed = heap.used;
    ending.result = call.library->subject(values.s, values.p, call.at[AT_BYTES], call.at[AT_WORDS], call.at[AT_KEY],
                                          call.at[AT_EXTRA], values.d, values.wide);
}

void call_here(void)
{
    ending.result = 0;
    if (_setjmp(rejected))
        ending.way_out = JUMPED;
    else
        ending.way_out = catch_int(invoke, &ending.result) ? THROWN : RETURNED;
    save_registers();
    heap.armed = false;
    ending.mxcsr = _mm_getcsr();
    _mm_setcsr(MASKED);
}

static void on_own_stack(void)
{
    if (sigsetjmp(call.timeout, 1))
        ending.way_out = SIGNALLED;
    else if (call.stepped)
        call_stepping(call_here);
    else
        call_here();
}

void call_apart(struct outputs *outputs)
{
    uint32_t *globals = call.library->globals ? call.library->globals() : NULL;
    if (globals && call.fresh)
        memset(globals, 0, sizeof outputs->globals);
    memset(call.stack, PAINT, STACK);
    memset(call.registers, 0, sizeof call.registers);
    ucontext_t inside = clean;
    inside.uc_stack = (stack_t){.ss_sp = call.stack, .ss_size = STACK};
    inside.uc_link = &outside;
    makecontext(&inside, on_own_stack, 0);
    swapcontext(&outside, &inside);
    heap.armed = false;
    withdraw();

    *outputs = (struct outputs){.result = ending.result, .way_out = ending.way_out, .mxcsr = ending.mxcsr};
    if (globals)
        memcpy(outputs->globals, globals, sizeof outputs->globals);
    for (int n = 0; n < OBJECTS; n++)
        memcpy(outputs->pages[n], pages[n], PAGE);
    memcpy(outputs->items, items, sizeof outputs->items);
    protect(heap.pages, sizeof outputs->heap, PROT_READ | PROT_WRITE);
    memcpy(outputs->heap, heap.pages, sizeof outputs->heap);
}
