/* Runs functions of an original and a hardened library from the same random machine states.
 *
 * usage: compare ORIGINAL HARDENED NAME:COUNT:OFFSET:VECTORS:MASKS:SIZE...
 *
 * rdi takes each of COUNT values in its low bits, rsi points OFFSET bytes into an area between two unmapped pages,
 * and r9 is a routine that ends the run at once, so that a function can show its state at a call. VECTORS and MASKS
 * have a bit for each register that must be kept whole. State that the ABI gives up may otherwise also be zero.
 * A function may change SIZE bytes at rsi. They are compared, with a margin on both sides, and put back. Every fourth
 * run has them just after an unmapped page, and every fourth just before one.
 * Without AVX-512 it sets and reads only the ymm registers.
 * Prints "NAME ok" or the first difference.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

enum { PAGE = 4096, AREA = 17 * PAGE, MARGIN = 128, POOL = 4096, STATUS_FLAGS = 0x8d5 };
enum { RSP = 4, RSI = 6, RDI = 7, R9 = 9 };

struct state {
    uint64_t vector[32][8], general[16], mask[8], red_zone[16], flags;
};

struct state machine;
void *callee, *stack;
void enter_zmm(void), escape_zmm(void), enter_ymm(void), escape_ymm(void);

__asm__(".intel_syntax noprefix\n"
        ".set GENERAL, 2048; .set MASK, GENERAL + 128; .set RED_ZONE, MASK + 64; .set STATUS, RED_ZONE + 128\n"
        ".macro move load, op, register, place:vararg\n"
        "  .if \\load; \\op \\register, \\place; .else; \\op \\place, \\register; .endif\n"
        ".endm\n"
        ".macro move_all load, kind\n"
        " .ifc \\kind, zmm\n"
        "  .irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
        "    move \\load, vmovdqu64, zmm\\n, [rip+machine+64*\\n]\n"
        "  .endr\n"
        "  .irp n,0,1,2,3,4,5,6,7; move \\load, kmovq, k\\n, [rip+machine+MASK+8*\\n]; .endr\n"
        " .else\n"
        "  .irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15; move \\load, vmovdqu, ymm\\n, [rip+machine+64*\\n]; .endr\n"
        " .endif\n"
        "  .set slot, 0\n"
        "  .irp r,rax,rcx,rdx,rbx,rsp,rbp,rsi,rdi,r8,r9,r10,r11,r12,r13,r14,r15\n"
        "    .if slot != 4 || !\\load; move \\load, mov, \\r, [rip+machine+GENERAL+8*slot]; .endif\n"
        "    .set slot, slot + 1\n"
        "  .endr\n"
        ".endm\n"
        ".text\n"
        ".irp kind, zmm, ymm\n"
        "enter_\\kind:\n"
        "  .irp r,rbx,rbp,r12,r13,r14,r15,rax; push \\r; .endr\n"
        "  mov [rip+stack], rsp\n"
        "  push [rip+machine+STATUS]; popfq\n"
        "  .irp n,0,32,64,96; vmovdqu ymm0, [rip+machine+RED_ZONE+\\n]; vmovdqu [rsp-136+\\n], ymm0; .endr\n"
        "  move_all 1, \\kind\n"
        "  call [rip+callee]\n"
        "returned_\\kind:\n"
        "  move_all 0, \\kind\n"
        "  mov rsp, [rip+stack]\n"
        "  .irp n,0,32,64,96; vmovdqu ymm0, [rsp-136+\\n]; vmovdqu [rip+machine+RED_ZONE+\\n], ymm0; .endr\n"
        "  pushfq; pop [rip+machine+STATUS]\n"
        "  .irp r,rax,r15,r14,r13,r12,rbp,rbx; pop \\r; .endr\n"
        "  vzeroupper; ret\n"
        "escape_\\kind:\n"
        "  mov qword ptr [rsp], 0\n" /* a copy's return address differs from the original's */
        "  jmp returned_\\kind\n"
        ".endr\n"
        ".att_syntax\n");

static uint64_t seed, pool[POOL + sizeof machine / 8], moved;
static sigjmp_buf recovery;
static int has_zmm;

static uint64_t next(void) {
    seed ^= seed << 13, seed ^= seed >> 7, seed ^= seed << 17;
    return seed;
}

static void on_fault(int number) { siglongjmp(recovery, number); }

/* The two libraries are loaded at different places, so pointers into them differ by that much. */
static int same(uint64_t original, uint64_t hardened) { return original == hardened || original + moved == hardened; }

static int kept_or_wiped(const uint64_t *original, const uint64_t *hardened, size_t words, int must_keep) {
    static const uint64_t zero[8];
    return !memcmp(original, hardened, 8 * words) || (!must_keep && !memcmp(zero, hardened, 8 * words));
}

static const char *difference(const struct state *a, const struct state *b, unsigned vectors, unsigned masks, int *n) {
    for (*n = 0; *n < 16; ++*n) {
        if (!same(a->general[*n], b->general[*n])) return "general";
        if (!same(a->red_zone[*n], b->red_zone[*n])) return "red zone";
        if (a->vector[*n][0] != b->vector[*n][0] || a->vector[*n][1] != b->vector[*n][1]) return "xmm";
    }
    for (*n = 0; *n < 32; ++*n) {
        int skip = *n < 16 ? 2 : 0;
        if (!kept_or_wiped(a->vector[*n] + skip, b->vector[*n] + skip, (has_zmm ? 8 : 4) - skip, vectors >> *n & 1)) return "zmm";
    }
    for (*n = 0; *n < 8; ++*n)
        if (!kept_or_wiped(a->mask + *n, b->mask + *n, 1, masks >> *n & 1)) return "mask";
    *n = (a->flags ^ b->flags) & STATUS_FLAGS;
    return *n ? "flags" : NULL;
}

/* The low bits count up. Each higher byte takes all of its values within 256 runs, in an order of its own. */
static uint64_t secret(unsigned run, unsigned count, uint64_t salt) {
    uint64_t word = 0, low = 256;
    for (int byte = 0; byte < 8; byte++)
        word |= (uint64_t)(uint8_t)(run * (22 * byte + 37) + (salt >> 8 * byte)) << 8 * byte;
    while (low < count) low *= 2;
    return (word & -low) | run;
}

static void compare(void *libraries[2], char *area, const char *description) {
    static volatile unsigned run, side;
    static struct state start, original;
    static char before[AREA], expected[AREA];
    char name[100];
    unsigned count, offset, vectors, masks, size;
    sscanf(description, "%99[^:]:%u:%u:%u:%u:%u", name, &count, &offset, &vectors, &masks, &size);
    void *functions[2] = {dlsym(libraries[0], name), dlsym(libraries[1], name)};
    seed = 0x9e3779b97f4a7c15;
    for (const char *letter = name; *letter; letter++) seed = next() + *letter;
    uint64_t salt = next();
    int fault = sigsetjmp(recovery, 1);
    if (fault) {
        printf("%s index %u: signal %d in the %s\n", name, run, fault, side ? "hardened code" : "original");
        return;
    }
    for (run = 0; run < count; run++) {
        memcpy(&start, pool + next() % POOL, sizeof start);
        start.flags &= STATUS_FLAGS;
        start.general[RDI] = secret(run, count, salt);
        unsigned at = !size || run % 2 == 0 ? offset : run % 4 == 1 ? AREA - size : 0;
        unsigned low = at < MARGIN ? 0 : at - MARGIN, high = at + size + MARGIN > AREA ? AREA : at + size + MARGIN;
        size_t watched = size ? high - low : 0;
        memcpy(before, area + low, watched);
        start.general[RSI] = (uint64_t)(area + at);
        start.general[R9] = (uint64_t)(has_zmm ? escape_zmm : escape_ymm);
        for (side = 0; side < 2; side++) {
            memcpy(&machine, &start, sizeof start);
            callee = functions[side];
            (has_zmm ? enter_zmm : enter_ymm)();
            if (side) break;
            memcpy(&original, &machine, sizeof start);
            memcpy(expected, area + low, watched);
            memcpy(area + low, before, watched);
        }
        int number;
        const char *what = difference(&original, &machine, vectors, masks, &number);
        if (!what && memcmp(expected, area + low, watched)) {
            for (number = 0; expected[number] == area[low + number];) number++;
            what = "memory", number -= at - low;
        }
        memcpy(area + low, before, watched);
        if (what) {
            printf("%s index %u: %s %d differs\n", name, run, what, number);
            return;
        }
    }
    printf("%s ok\n", name);
}

int main(int argc, char **argv) {
    void *libraries[2];
    struct link_map *maps[2];
    for (int n = 0; n < 2; n++) {
        if (!(libraries[n] = dlopen(argv[1 + n], RTLD_NOW | RTLD_LOCAL))) return fprintf(stderr, "%s\n", dlerror()), 1;
        dlinfo(libraries[n], RTLD_DI_LINKMAP, &maps[n]);
    }
    moved = maps[1]->l_addr - maps[0]->l_addr;
    char *area = (char *)mmap(NULL, AREA + 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + PAGE;
    if (mprotect(area, AREA, PROT_READ | PROT_WRITE)) return perror("mprotect"), 1;
    seed = 1, has_zmm = __builtin_cpu_supports("avx512bw");
    for (size_t n = 0; n < AREA / 8; n++) ((uint64_t *)area)[n] = next() | 0x0101010101010101;
    for (size_t n = 0; n < sizeof pool / 8; n++) pool[n] = next();
    static const int faults[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP};
    for (size_t n = 0; n < sizeof faults / sizeof *faults; n++) signal(faults[n], on_fault);
    for (int n = 3; n < argc; n++) compare(libraries, area, argv[n]);
    return 0;
}
