/* Each subject shows the observer one thing about in[0], or nothing. test_tracer.py says which. */
#include "driver.h"

static _Alignas(64) uint8_t memory[4096];

/* `code` starts with in[0] in eax, its low bit in edx, and the address of `memory` in rbx. */
#define SUBJECTS(X)                                                                                                   \
    X(branch, "test edx, edx; .globl culprit_branch; culprit_branch: jz 1f; nop; 1:")                                 \
    X(branch_of_equal_arms, "test edx, edx; jz 1f; nop; jmp 2f; 1: nop; jmp 2f; 2:")                                  \
    X(repeat_count, "mov rdi, rbx; lea ecx, [rdx + 1]; rep stosb")                                                    \
    X(load_within_line, ".globl culprit_load; culprit_load: mov al, [rbx + rdx]")                                     \
    X(load_by_xlat, "xlatb")                                                                                          \
    X(load_by_bit_test, "bt [rbx], eax")                                                                              \
    X(load_by_string, "lea rsi, [rbx + rdx]; lodsb")                                                                  \
    X(load_by_prefetch, "prefetcht0 [rbx + rax]")                                                                     \
    X(store, "mov [rbx + rdx], al")                                                                                   \
    X(store_by_push, "mov rsi, rsp; sub rsp, 256; sub rsp, rdx; push rax; mov rsp, rsi")                              \
    X(load_then_store, "mov cl, [rbx + rdx]; mov [rbx + rdx], cl")                                                    \
    X(dividend, "xor edx, edx; mov ecx, 7; div ecx")                                                                  \
    X(divisor, "or eax, 1; mov [rbx], eax; mov eax, 7; cdq; idiv dword ptr [rbx]")                                    \
    X(divisor_in_high_byte, "or eax, 1; shl eax, 8; mov ecx, eax; mov eax, 7; div ch")                                \
    X(public_division, "shl rax, 32; lea rcx, [rax + 3]; or rax, 7; xor edx, edx; div ecx")                           \
    X(selection, "lea rcx, [rbx + rax]; nop dword ptr [rbx + rax]; test edx, edx; cmovz eax, [rbx]; mov [rbx], eax")  \
    X(avx2_gather_lines, "shl edx, 6; " AVX2_SPREAD "vpcmpeqd ymm1, ymm1, ymm1; " AVX2_GATHER)                        \
    X(avx2_gather_same_lines, "shl edx, 2; " AVX2_SPREAD "vpcmpeqd ymm1, ymm1, ymm1; " AVX2_GATHER)                   \
    X(avx2_gather_mask, AVX2_TOP_LANE "vpxor xmm0, xmm0, xmm0; vmovd xmm2, ecx; vpor ymm1, ymm1, ymm2; " AVX2_GATHER) \
    X(avx2_empty_store, AVX2_TOP_LANE "vpmaskmovd [rbx], ymm1, ymm0")                                                 \
    X(gather_lines, "shl edx, 6; " TOP_INDEX "kxnorw k1, k1, k1; vpgatherdd zmm1{k1}, [rbx + zmm3]")                  \
    X(scatter_lines, "shl edx, 6; " TOP_INDEX "vmovdqa64 zmm29, zmm3; kxnorw k1, k1, k1; "                            \
                     "vpscatterdd [rbx + zmm29]{k1}, zmm1")                                                           \
    X(gather_by_quadwords, "shl edx, 6; mov ecx, 0x80; kmovw k1, ecx; vpbroadcastq zmm3{k1}{z}, rdx; "                \
                           "kxnorw k1, k1, k1; vpgatherqd ymm1{k1}, [rbx + zmm3]")                                    \
    X(gather_across_lines, "lea edx, [rdx * 2 + 60]; " TOP_INDEX "kxnorw k1, k1, k1; "                                \
                           "vpgatherdd zmm1{k1}, [rbx + zmm3]")                                                       \
    X(gather_mask, "or edx, 2; kmovw k5, edx; vpxor xmm3, xmm3, xmm3; vpgatherdd zmm1{k5}, [rbx + zmm3]")             \
    X(gather_same_lines, "lea ecx, [rdx + 1]; kmovw k1, ecx; mov ecx, 64; vpbroadcastd zmm3{k1}{z}, ecx; "            \
                         "kxnorw k1, k1, k1; vpgatherdd zmm1{k1}, [rbx + zmm3]")                                      \
    X(empty_store, "kmovw k2, edx; vmovdqa32 [rbx]{k2}, zmm0")                                                        \
    X(empty_store_in_top_byte, "shl rdx, 63; kmovq k2, rdx; vmovdqu8 [rbx]{k2}, zmm0")                                \
    X(empty_store_with_spare_bits, "or edx, 0xff00; kmovw k2, edx; vmovdqa64 [rbx]{k2}, zmm0")                        \
    X(never_empty_store, "or eax, 0x8000; kmovw k2, eax; vmovdqa32 [rbx]{k2}, zmm0")                                  \
    X(masked_load, "kmovw k2, eax; vmovdqa32 zmm0{k2}{z}, [rbx]")                                                     \
    X(masked_load_address, "kmovw k2, eax; vmovdqu32 zmm0{k2}{z}, [rbx + rdx]")                                       \
    X(permute, "vpbroadcastd zmm1, eax; vmovdqa32 zmm0, [rbx]; vpermt2d zmm0, zmm1, [rbx + 64]")

#define AVX2_SPREAD "vmovd xmm0, edx; vpbroadcastd ymm0, xmm0; "
#define AVX2_GATHER "vpgatherdd ymm2, [rbx + ymm0], ymm1"
/* The last lane alone depends on the secret, which takes the upper parts of the saved state to see. */
#define AVX2_TOP_LANE "shl edx, 31; vpxor xmm1, xmm1, xmm1; vpinsrd xmm0, xmm1, edx, 3; " \
                      "vinserti128 ymm1, ymm1, xmm0, 1; mov ecx, -1; "
#define TOP_INDEX "mov ecx, 0x8000; kmovw k1, ecx; vpbroadcastd zmm3{k1}{z}, edx; "

#define DEFINE(name, code)                                                                                \
    void snippet_##name(uint8_t *memory, unsigned secret);                                                \
    __asm__(".pushsection .text; .intel_syntax noprefix; snippet_" #name ": push rbx; mov rbx, rdi; "     \
            "mov eax, esi; mov edx, esi; and edx, 1; " code "; pop rbx; ret; .att_syntax; .popsection"); \
    TRANSFORM(run_##name, snippet_##name(memory, in[0]))
SUBJECTS(DEFINE)

TRANSFORM(run_crash, __builtin_trap())

#define SUBJECT(name, code) {#name, 0, 1, 1, NULL, run_##name, NULL},
const struct subject subjects[] = {SUBJECTS(SUBJECT) SUBJECT(crash, ){0}};
