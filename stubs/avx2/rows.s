# The loops of a network's sweeps by rows. Unrolled, the rounds of a cipher would overflow the cache of decoded
# instructions. Vector registers are passed by number.

# Load the vector at .Lrow bytes past \at. If ymm\needed is given, it is zero unless it lies in those pages.
#   in:       ymm\needed, \pages and \zeros as for avx2_rows
#   out:      ymm\row
#   clobbers: nothing
.macro avx2_row row, at, needed, pages, zeros
  .ifnb \needed
    vpandn ymm\row, ymm\needed, ymmword ptr [\pages + .Lrow]
    vpcmpeqd ymm\row, ymm\row, ymmword ptr [\zeros]
    vpmaskmovd ymm\row, ymm\row, ymmword ptr [\at + .Lrow]
  .else
    vmovdqu ymm\row, ymmword ptr [\at + .Lrow]
  .endif
.endm

# Eight lookups in one table of dwords. The load is apart from its `vpermd`, which is a quarter faster on a Zen 3.
#   in:       ymm\index, an entry's number in each dword; \k, the address of eight dwords of 1
#             \at, \bytes, ymm\needed and \pages as for avx2_rows; \bytes is a multiple of 64
#   out:      ymm\out
#   clobbers: ymm\odd, ymm\mask, ymm\row; \counter, named at 32 bits; the flags
.macro avx2_lanes out, odd, mask, row, index, at, counter, bytes, k, needed, pages, zeros
    xor \counter, \counter
    vpxor xmm\out, xmm\out, xmm\out
    vpxor xmm\odd, xmm\odd, xmm\odd
    vpcmpeqd ymm\mask, ymm\out, ymm\out
    vpxor ymm\mask, ymm\mask, ymm\index
    vpsrad ymm\mask, ymm\mask, 4
1:
    .set .Lrow, 0
  .irp chain, \out, \odd
    avx2_row \row, \at, \needed, \pages, \zeros
    vpermd ymm\row, ymm\index, ymm\row
    vpblendvb ymm\chain, ymm\chain, ymm\row, ymm\mask
    .set .Lrow, 32
  .endr
    vpaddd ymm\mask, ymm\mask, ymmword ptr [\k]
    add \counter, 64
    cmp \counter, \bytes
    jb 1b
    vpslld ymm\mask, ymm\index, 28
    vpsrad ymm\mask, ymm\mask, 31
    vpblendvb ymm\out, ymm\out, ymm\odd, ymm\mask
.endm

# Each step blends two vectors of a table into two chains, wherever the mask is negative. The first is done already.
#   in:       ymm\even and ymm\odd, the chains; ymm\mask, which is lowered by ymm\drop after each step
#             \at, the address of the table plus \counter; \bytes, its size
#             ymm\columns, if given: a `vpshufb` control for each vector before it is blended
#             ymm\needed, if given: the pages that may be read, as bits like those of each byte at \pages
#   out:      the chains
#   clobbers: ymm\mask; ymm\spare, if either of those is given; \counter, named at 32 bits; the flags
.macro avx2_rows even, odd, mask, drop, at, counter, bytes, spare, columns, needed, pages, zeros
    mov \counter, 64
1:
    .set .Lrow, 0
  .irp chain, \even, \odd
    .ifnb \spare
      avx2_row \spare, \at, \needed, \pages, \zeros
    .endif
    .ifnb \columns
      vpshufb ymm\spare, ymm\spare, ymm\columns
    .endif
    .ifnb \spare
      vpblendvb ymm\chain, ymm\chain, ymm\spare, ymm\mask
    .else
      vpblendvb ymm\chain, ymm\chain, ymmword ptr [\at + .Lrow], ymm\mask
    .endif
    .set .Lrow, 32
  .endr
    vpsubb ymm\mask, ymm\mask, ymm\drop
    add \counter, 64
    cmp \counter, \bytes
    jb 1b
.endm

# One lookup in each of up to four tables of 256 dwords that follow one another, with four chains. \k has 32 bytes each
# of: zeros; sevens; in both halves, a byte for each group of 32 entries with as many high bits set as its number; ones;
# and the dwords from 7 down to 0.
#   in:       ymm\index, the same in both halves: an index in each of the first \tables bytes
#             \at, the address of the first table plus \counter
#             \numbers, if given: the address of each lane's number less some `s`. Then \aligned is \at less `s` dwords,
#             and each index is `s` too high. One that has wrapped around finds the table's end in the first vector.
#   out:      xmm\out: the elements in the last \tables dwords, or in all if there is one
#   clobbers: ymm\index, ymm\a, ymm\b, ymm\c, ymm\d, ymm\mask; \counter, named at 32 bits; the flags
.macro avx2_bank out, index, a, b, c, d, mask, tables, k, counter, at, aligned, numbers
    vpsrlw ymm\mask, ymm\index, 5
    vpand ymm\mask, ymm\mask, ymmword ptr [\k + 32]
    vmovdqa ymm\b, ymmword ptr [\k + 64]
    vpshufb ymm\mask, ymm\b, ymm\mask
    vpunpcklbw ymm\index, ymm\mask, ymm\index       # for each table, its group's byte and then its index
    xor \counter, \counter
1:
  .ifnb \numbers
    vmovdqu ymm\mask, ymmword ptr [\numbers]
    vpbroadcastd ymm\b, dword ptr [\numbers]
    vpaddd ymm\b, ymm\b, ymmword ptr [\k + 128]
    vmovdqu ymm\a, ymmword ptr [\at]
    vpblendvb ymm\a, ymm\a, ymmword ptr [\at + 992], ymm\b
    vpermd ymm\a, ymm\mask, ymm\a
  .else
    vmovdqu ymm\a, ymmword ptr [\at]
  .endif
    vpshufb ymm\mask, ymm\index, ymmword ptr [\k]
    vmovdqu ymm\b, ymmword ptr [\aligned + 32]
    vmovdqu ymm\c, ymmword ptr [\aligned + 64]
    vmovdqu ymm\d, ymmword ptr [\aligned + 96]
    sub \counter, -128
2:
    vpblendvb ymm\a, ymm\a, ymmword ptr [\aligned], ymm\mask
    vpblendvb ymm\b, ymm\b, ymmword ptr [\aligned + 32], ymm\mask
    vpblendvb ymm\c, ymm\c, ymmword ptr [\aligned + 64], ymm\mask
    vpblendvb ymm\d, ymm\d, ymmword ptr [\aligned + 96], ymm\mask
    vpaddb ymm\mask, ymm\mask, ymm\mask
    sub \counter, -128
    test \counter, 1023
    jnz 2b

    vpshufb ymm\mask, ymm\index, ymmword ptr [\k + 96]
    vpsllw ymm\mask, ymm\mask, 3
    vpblendvb ymm\a, ymm\a, ymm\c, ymm\mask
    vpblendvb ymm\b, ymm\b, ymm\d, ymm\mask
    vpaddb ymm\mask, ymm\mask, ymm\mask
    vpblendvb ymm\a, ymm\a, ymm\b, ymm\mask
    vpsrlw ymm\mask, ymm\mask, 4
  .if \tables == 1
    vpermd ymm\out, ymm\mask, ymm\a
  .else
    vpermd ymm\a, ymm\mask, ymm\a
    vpalignr xmm\out, xmm\a, xmm\out, 4
    vpsrldq ymm\index, ymm\index, 2
    cmp \counter, 1024 * \tables
    jb 1b
  .endif
.endm
