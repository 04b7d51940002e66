# AVX-512's masked accesses, gather and scatter. observers.s has the contract.
#
# The operand is a mask of up to 64 bits, in k1, or sixteen dword indices, in zmm1, where a negative one turns
# its lane off in k3. Loads go to zmm0, and stores write ones from zmm2.

.macro avx512_prepare
    kmovq k1, qword ptr [rdi]
    vmovdqu32 zmm1, zmmword ptr [rdi]
    vpternlogd zmm2, zmm2, zmm2, 0xff
    vpcmpgtd k3, zmm1, zmm2
.endm

.irp access, load, load_bytes, store, store_bytes, gather, scatter
  .macro avx512_\access\()_prepare
    avx512_prepare
  .endm
.endr

.macro avx512_await
    vmovd eax, xmm0
    and eax, 0
.endm

.macro avx512_load_access
    vmovdqu32 zmm0 {k1}{z}, zmmword ptr [rcx + rax]
    avx512_await
.endm

.macro avx512_load_bytes_access
    vmovdqu8 zmm0 {k1}{z}, zmmword ptr [rcx + rax]
    avx512_await
.endm

.macro avx512_store_access
    vmovdqu32 zmmword ptr [rcx + rax] {k1}, zmm2
.endm

.macro avx512_store_bytes_access
    vmovdqu8 zmmword ptr [rcx + rax] {k1}, zmm2
.endm

.macro avx512_gather_access
    lea rdx, [rcx + rax]
    kmovw k2, k3                        # a gather clears its mask
    vpxor xmm0, xmm0, xmm0
    vpgatherdd zmm0 {k2}, dword ptr [rdx + zmm1*4]
    avx512_await
.endm

.macro avx512_scatter_access
    lea rdx, [rcx + rax]
    kmovw k2, k3
    vpscatterdd dword ptr [rdx + zmm1*4] {k2}, zmm2
.endm

observe avx512_load, load, vzeroupper
observe avx512_load_bytes, load, vzeroupper
observe avx512_store, store, vzeroupper
observe avx512_store_bytes, store, vzeroupper
observe avx512_gather, load, vzeroupper
observe avx512_scatter, store, vzeroupper
