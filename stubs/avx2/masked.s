# Loads of bytes that may not be readable, by `vpmaskmovd`, which does not fault on a dword that is masked off. They
# rest on VeCT's rule that a packed load may have a secret mask. The instruction is not on Intel's list.

# Round an address down to a multiple of a power of two.
#   in:       \base, a register; \low, the address of 16 bytes that hold that number less one
#   out:      \base; xmm\cut, what was cut off
#   clobbers: \spare, named at 64 bits
.macro avx2_round_down base, cut, spare, low
    vmovq xmm\cut, \base
    vpand xmm\cut, xmm\cut, xmmword ptr [\low]
    vmovq \spare, xmm\cut
    not \spare
    lea \base, [\base + \spare + 1]
.endm

# Begin a sweep for an element of up to 16 bytes at any offset. Vectors are aligned, so that none crosses a page. \k has
# eight dwords each of: 2^31 plus the offset of each lane's last byte; 2^31 plus the element's size plus 3; 2^31; 32;
# and the lanes' numbers. The number 31 follows, in 16 bytes.
#   in:       \base, a register with the table's start; \offset, a register; \real, the predicate's address if any
#   out:      \base, aligned; ymm12, the offset from there; ymm13, zero
#             ymm8 and ymm9: a lane is wanted <=> the first is less than the second; ymm10, the step of the first
#   clobbers: \offset, ymm14
.macro avx2_masked_begin base, offset, k, real
    vmovq xmm12, \offset
    avx2_round_down \base, 13, \offset, \k+160
    vpaddd xmm12, xmm12, xmm13
    vpbroadcastd ymm12, xmm12
    vmovdqa ymm8, ymmword ptr [\k]
    vpsubd ymm8, ymm8, ymm12
    vmovdqa ymm9, ymmword ptr [\k + 32]
  .ifnb \real
    vpbroadcastd ymm14, dword ptr [\real]
    vpor ymm14, ymm14, ymmword ptr [\k + 64]
    vpand ymm9, ymm9, ymm14
  .endif
    vmovdqa ymm10, ymmword ptr [\k + 96]
    vpxor xmm13, xmm13, xmm13
.endm

# The next \bytes bytes, a multiple of 32. The element has at most five dwords, so each has a lane to itself.
#   in:       ymm8-10
#   out:      ymm13, with the wanted dwords added; ymm8, for the next vector
#   clobbers: ymm14
.macro avx2_masked at, bytes
  .irp offset, 0, 32, 64, 96
    .if \bytes > \offset
      vpcmpgtd ymm14, ymm9, ymm8
      vpaddd ymm8, ymm8, ymm10
      vpmaskmovd ymm14, ymm14, ymmword ptr [\at + \offset]
      vpor ymm13, ymm13, ymm14
    .endif
  .endr
.endm

# Pass over some vectors without reading them.
#   in:       \bytes, a register named at 32 bits; ymm8
#   out:      ymm8
#   clobbers: ymm14
.macro avx2_masked_skip bytes
    vmovd xmm14, \bytes
    vpbroadcastd ymm14, xmm14
    vpaddd ymm8, ymm8, ymm14
.endm

#   in:       ymm10, ymm12, ymm13
#   out:      32 bytes at \to, which start with the element
#   clobbers: ymm8-10, ymm12
.macro avx2_masked_end to, k
    vpsrld ymm8, ymm12, 2
    vpaddd ymm8, ymm8, ymmword ptr [\k + 128]
    vpcmpeqd ymm9, ymm9, ymm9
    vpsubd ymm9, ymm8, ymm9
    vpermd ymm8, ymm8, ymm13
    vpermd ymm9, ymm9, ymm13
    vpslld ymm12, ymm12, 30
    vpsrld ymm12, ymm12, 27
    vpsubd ymm10, ymm10, ymm12
    vpsrlvd ymm8, ymm8, ymm12
    vpsllvd ymm9, ymm9, ymm10
    vpor ymm8, ymm8, ymm9
    vmovdqu ymmword ptr [\to], ymm8
.endm

# A load that a decoy path makes at the same address, with an empty mask: \bytes is 4, 8, 16 or 32.
#   in:       \from, an address; the predicate at \real; \lanes, the address of a mask of the operand's dwords
#   out:      the operand at \to, or zeros on a decoy path; at least 8 bytes are written
#   clobbers: ymm8
.macro avx2_load_if_real from, to, bytes, real, lanes
  .if \bytes == 32
    vpbroadcastd ymm8, dword ptr [\real]
    vpmaskmovd ymm8, ymm8, ymmword ptr [\from]
  .else
    vpbroadcastd xmm8, dword ptr [\real]
    vpand xmm8, xmm8, xmmword ptr [\lanes]
    vpmaskmovd xmm8, xmm8, xmmword ptr [\from]
  .endif
  .if \bytes <= 8
    avx2_store \to, 8, 8
  .else
    avx2_store \to, 8, \bytes
  .endif
.endm

# The same for 1 or 2 bytes. It reads the aligned dwords that hold them, and so no other page.
#   in:       \from, a register; \k: the number 3 in 16 bytes, then for each of four dwords its offset less the size
#   out:      8 bytes at \to
#   clobbers: \from, \spare, xmm8-10
.macro avx2_load_narrow_if_real from, to, real, k, spare
    avx2_round_down \from, 9, \spare, \k
    vpshufd xmm8, xmm9, 0
    vpcmpgtd xmm8, xmm8, xmmword ptr [\k + 16]
    vpbroadcastd xmm10, dword ptr [\real]
    vpand xmm8, xmm8, xmm10
    vpmaskmovd xmm8, xmm8, xmmword ptr [\from]
    vpsllq xmm9, xmm9, 3
    vpsrlq xmm8, xmm8, xmm9
    vmovq qword ptr [\to], xmm8
.endm
