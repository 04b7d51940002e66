/* Paths that this caller never takes, and that would harm it if a decoy ran them as they are. Built as the library,
 * and with -DCALLER as the program, which prints one line for the function that it is given. */
#define _GNU_SOURCE
#include <immintrin.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define FENCE() ({ __asm__ volatile("" ::: "memory"); })
#define USE(x) ({ __asm__ volatile("" : : "r"(x) : "memory"); })
void hook(const void *);

#ifndef CALLER
double float_trap(unsigned secret, double x)
{
    if (secret & 1) FENCE(), x = x * x + 1;
    return x;
}

int unaligned(unsigned secret, const char *bytes)
{
    int sum = bytes[31];
    if (secret & 1) sum += _mm_cvtsi128_si32(_mm_sad_epu8(*(__m128i *)bytes, ((__m128i *)bytes)[1]));
    return sum;
}

int null_until_checked(unsigned secret, const int *option)
{
    int sum = 1;
    if (secret & 1) FENCE(), sum = *option * 3;
    hook(option);
    return sum ^ *option;
}

int mapped_later(unsigned secret, const volatile char *table)
{
    volatile int entry = table[secret & 255];
    hook((const void *)table);
    return entry + table[255];
}

int unmapped_since(unsigned secret, const volatile char *table)
{
    int last = table[255];
    hook((const void *)table);
    __asm__ volatile("" : "+r"(secret));
    return last + table[secret & 255];
}

__attribute__((noinline)) static int spill(const char *key, int size)
{
    char copy[400];
    memcpy(copy + 384, key, 16), USE(copy);
    return copy[384] * size;
}

int spilled_by_callee(unsigned secret, const char *key) { return secret & 1 ? spill(key, 3) + key[15] : key[15]; }

int spilled_in_frame(unsigned secret, const char *key)
{
    int sum = key[15];
    if (secret & 1) {
        char copy[16];
        memcpy(copy, key, 16), USE(copy), sum += copy[3], explicit_bzero(copy, 16);
    }
    return sum;
}

__attribute__((noinline)) static int work(unsigned secret)
{
    int area[10000];
    area[0] = secret, USE(area);
    return area[0];
}

int deep(unsigned secret) { return secret & 1 ? work(secret) + 1 : 5; }

int read_only(unsigned secret, char *bytes)
{
    if (secret & 1) bytes[0] ^= 1;
    return bytes[0];
}

int freed(unsigned secret, char *large)
{
    int first = large[0];
    free(large);
    if (secret & 1) FENCE(), first += large[0];
    return first;
}

/* A leaf, whose variables lie below the stack pointer. */
int in_red_zone(unsigned secret, const char *bytes)
{
    volatile int power = 1, sum = 0, array[4] = {1, 2, 3, 4};
    for (int n = 0; n < 4; n++)
        if (secret * 7 >> n & 1) power *= 3, sum += power, array[2] = 70;
    return sum + array[bytes[0] + 2];
}

void *copy(void *, const void *, size_t) __asm__("memcpy");

int overlapping(unsigned secret, char *bytes)
{
    memset(bytes, 1, 40), FENCE(), bytes[0] = 2, bytes[9] = 3;
    if (secret == 2) copy(bytes + 4, bytes, 28), FENCE();
    return bytes[13] * 100 + bytes[4] * 10 + bytes[8];
}

#else
#include <dlfcn.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdio.h>
#include <sys/mman.h>
#include <ucontext.h>

static int (*subject)(unsigned, const void *);
static const char key[16] = "sixteen byte key";
static char *pages, stack[1 << 16];
static int protection;
static jmp_buf recovery;

void hook(const void *pointer)
{
    if (!pointer) longjmp(recovery, 1);
    mprotect(pages + 4096, 4096, protection);
}

static void with_key(void) { subject(2, key); }
static void *in_thread(void *unused) { return (void *)(long)subject(2, unused); }

int main(int count, char **words)
{
    const char *name = words[1];
    subject = dlsym(RTLD_DEFAULT, name);
    pages = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (!strcmp(name, "float_trap")) {
        double (*square)(unsigned, double) = dlsym(RTLD_DEFAULT, name);
        _mm_setcsr(_MM_MASK_MASK & ~_MM_MASK_OVERFLOW), square(2, 1e300), printf("%x ", _mm_getcsr());
        _mm_setcsr(_MM_MASK_MASK), square(2, 1e300), printf("%x ", _mm_getcsr());
        square(1, 1e300), printf("%x\n", _mm_getcsr());
    } else if (!strcmp(name, "null_until_checked")) {
        if (!setjmp(recovery)) subject(2, NULL);
        puts("rejected");
    } else if (strstr(name, "mapped")) {
        protection = name[0] == 'm' ? PROT_READ : PROT_NONE;
        mprotect(pages + 4096, 4096, PROT_READ - protection);
        printf("%d\n", subject(2, pages + 4096 - 16));
    } else if (strstr(name, "spilled")) {
        ucontext_t here, there;
        getcontext(&there);
        there.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack}, there.uc_link = &here;
        makecontext(&there, with_key, 0), swapcontext(&here, &there);
        puts(memmem(stack, sizeof stack, key, 8) ? "key left" : "clean");
    } else if (!strcmp(name, "deep")) {
        pthread_attr_t small;
        pthread_t thread;
        void *result;
        pthread_attr_init(&small), pthread_attr_setstacksize(&small, 1 << 15);
        pthread_create(&thread, &small, in_thread, NULL), pthread_join(thread, &result);
        printf("%ld\n", (long)result);
    } else if (!strcmp(name, "freed")) {
        printf("%d\n", subject(2, calloc(1, 1 << 22)));
    } else {
        printf("%d\n", subject(2, !strcmp(name, "read_only") ? key : pages + 1));
    }
}
#endif
