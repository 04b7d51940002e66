# Fetch an element of up to 16 bytes from a long table, with one comparison for each aligned group of 128 bytes.
#
# The element has at most five dwords, so each has a lane to itself, which takes all four vectors of that dword's group.
# A group lies within one page. \k is as in masked.s.

#   in:       \offset, a register named at 32 bits: the element's, from the first group; \ahead, the address of the
#             dwords 28, 24 and so on down to 0
#   out:      ymm12, that offset in every lane; ymm14, one in the first vector from which a lane could get some of it
#   clobbers: nothing
.macro avx2_groups_aim offset, ahead
    vmovd xmm12, \offset
    vpbroadcastd ymm12, xmm12
    vpaddd ymm14, ymm12, ymmword ptr [\ahead]
.endm

# A lane that gets none of the element takes the group in which that ends.
#   in:       \offset and \ahead, as above. Eight dwords with the element's size less one follow the latter.
#   out:      ymm8-11, zero; ymm12, the groups before that of each lane; ymm13, all ones
#   clobbers: ymm14
.macro avx2_groups_begin offset, ahead
    avx2_groups_aim \offset, \ahead
    vpaddd ymm12, ymm12, ymmword ptr [\ahead + 32]
    vpminud ymm12, ymm12, ymm14
    vpsrld ymm12, ymm12, 7
    vpcmpeqd ymm13, ymm13, ymm13
  .irp n, 8, 9, 10, 11
    vpxor xmm\n, xmm\n, xmm\n
  .endr
.endm

# Unless it is \masked, all of the group must be readable.
#   in, out:  ymm8-13
#   clobbers: ymm14, ymm15
.macro avx2_group at, masked
    vpaddd ymm12, ymm12, ymm13
    vpcmpeqd ymm14, ymm12, ymm13
  .irp n, 8, 9, 10, 11
    .if \masked
      vpmaskmovd ymm15, ymm14, ymmword ptr [\at + 32 * (\n - 8)]
      vpor ymm\n, ymm\n, ymm15
    .else
      vpblendvb ymm\n, ymm\n, ymmword ptr [\at + 32 * (\n - 8)], ymm14
    .endif
  .endr
.endm

#   in:       ymm8-11; \offset and \ahead, as above
#   out:      32 bytes at \to, which start with the element
#   clobbers: ymm8-15
.macro avx2_groups_end to, offset, ahead, k
    avx2_groups_aim \offset, \ahead
    vpslld ymm15, ymm14, 26
    vpsrad ymm15, ymm15, 31
    vpblendvb ymm8, ymm8, ymm9, ymm15
    vpblendvb ymm10, ymm10, ymm11, ymm15
    vpslld ymm15, ymm14, 25
    vpsrad ymm15, ymm15, 31
    vpblendvb ymm13, ymm8, ymm10, ymm15
    vmovdqa ymm10, ymmword ptr [\k + 96]
    avx2_masked_end \to, \k
.endm
