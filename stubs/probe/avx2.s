# AVX2's masked accesses and its gather; it has no scatter. observers.s has the contract.
#
# The operand is eight dwords, in ymm1: masks in their sign bits, or indices, where a negative one turns its
# lane off. Loads go to ymm0, and stores write ones from ymm2.

.macro avx2_prepare
    vmovdqu ymm1, ymmword ptr [rdi]
    vpcmpeqd ymm2, ymm2, ymm2
.endm

.macro avx2_await
    vmovd eax, xmm0
    and eax, 0
.endm

.macro avx2_load_prepare
    avx2_prepare
.endm

.macro avx2_load_access
    vpmaskmovd ymm0, ymm1, ymmword ptr [rcx + rax]
    avx2_await
.endm

.macro avx2_store_prepare
    avx2_prepare
.endm

.macro avx2_store_access
    vpmaskmovd ymmword ptr [rcx + rax], ymm1, ymm2
.endm

.macro avx2_gather_prepare
    avx2_prepare
.endm

.macro avx2_gather_access
    lea rdx, [rcx + rax]
    vpcmpgtd ymm3, ymm1, ymm2           # made each time, since a gather clears its mask
    vpxor xmm0, xmm0, xmm0
    vpgatherdd ymm0, dword ptr [rdx + ymm1*4], ymm3
    avx2_await
.endm

observe avx2_load, load, vzeroupper
observe avx2_store, store, vzeroupper
observe avx2_gather, load, vzeroupper
