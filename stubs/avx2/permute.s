# Look up eight dwords at once in a table in place, by `vpermd`. Bits 0-2 of an index choose within a vector, bits 3
# and 4 within a group of 128 bytes, and the others the group. \k is as in sse2/select.s.

#   in:       ymm8, the indices
#   out:      ymm9 and ymm10, bits 3 and 4 as masks; ymm12, the groups' numbers
#   clobbers: nothing
.macro avx2_permute_begin
    vpslld ymm9, ymm8, 28
    vpsrad ymm9, ymm9, 31
    vpslld ymm10, ymm8, 27
    vpsrad ymm10, ymm10, 31
    vpsrld ymm12, ymm8, 5
    vpxor xmm13, xmm13, xmm13
.endm

# One or two vectors.
#   out:      ymm\out
#   clobbers: ymm15
.macro avx2_permute_pair out, at, bytes
    vpermd ymm\out, ymm8, ymmword ptr [\at]
  .if \bytes > 32
    vpermd ymm15, ymm8, ymmword ptr [\at + 32]
    vpblendvb ymm\out, ymm\out, ymm15, ymm9
  .endif
.endm

# One group, or the first \bytes of it, a multiple of 32.
#   in:       ymm8-10; ymm12, zero in the lanes that fall in this group
#   out:      ymm13, with those lanes filled; ymm12, for the next group
#   clobbers: ymm11, ymm14, ymm15
.macro avx2_permute at, bytes, k
    avx2_permute_pair 14, \at, \bytes
  .if \bytes > 64
    avx2_permute_pair 11, \at+64, (\bytes-64)
    vpblendvb ymm14, ymm14, ymm11, ymm10
  .endif
    vpcmpeqd ymm15, ymm12, ymmword ptr [\k + 160]
    vpaddd ymm12, ymm12, ymmword ptr [\k + 192]
    vpand ymm14, ymm14, ymm15
    vpor ymm13, ymm13, ymm14
.endm

# For lanes that wanted one byte each.
#   in:       ymm13, the dwords; 32 bytes at \offsets, the lanes' offsets in bytes; \pattern, a `vpshufb` control that
#             gathers the low byte of each dword
#   out:      8 bytes at \to
#   clobbers: ymm13, ymm14
.macro avx2_permute_bytes to, offsets, pattern
    vmovdqu ymm14, ymmword ptr [\offsets]
    vpslld ymm14, ymm14, 30
    vpsrld ymm14, ymm14, 27
    vpsrlvd ymm13, ymm13, ymm14
    vpshufb ymm13, ymm13, ymmword ptr [\pattern]
    vextracti128 xmm14, ymm13, 1
    vpunpckldq xmm13, xmm13, xmm14
    vmovq qword ptr [\to], xmm13
.endm
