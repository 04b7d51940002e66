# Look up 16 entries at once in byte planes of up to 256 entries, by `vpshufb`.
#
# A plane is cut into rows of 16 entries. The low half of a vector takes the first half of the rows, and the high half
# the others. Each step lowers the indices by 16, and a negative index gives zero, so a lane gets the XOR of all rows
# up to its own. The rows are therefore stored as differences.

# Begin with the first plane, or with four more.
#   in:       ymm8, the entries' numbers as bytes, in both halves; \starts, the number at which each half starts
#   out:      ymm9, the indices for the first row
#   clobbers: nothing
.macro avx2_shuffle_begin starts
    vpsubb ymm9, ymm8, ymmword ptr [\starts]
.endm

# Look them up in up to four planes, whose rows alternate at \rows.
#   in:       ymm9; \sixteen, the address of 32 such bytes
#   out:      ymm12-15, one for each plane, with the 16 bytes in both halves
#   clobbers: ymm9-11
.macro avx2_shuffle rows, planes, steps, sixteen
    vmovdqa ymm11, ymmword ptr [\sixteen]
    .set .Lrow, 0
  .rept \steps
    .if .Lrow
      vpsubsb ymm9, ymm9, ymm11
    .endif
    .irp n, 12, 13, 14, 15
      .if \n - 12 < \planes
        vmovdqa ymm10, ymmword ptr [\rows + 32 * (.Lrow * \planes + \n - 12)]
        .if .Lrow
          vpshufb ymm10, ymm10, ymm9
          vpxor ymm\n, ymm\n, ymm10
        .else
          vpshufb ymm\n, ymm10, ymm9
        .endif
      .endif
    .endr
    .set .Lrow, .Lrow + 1
  .endr
  .irp n, 12, 13, 14, 15
    .if \n - 12 < \planes
      vperm2i128 ymm10, ymm\n, ymm\n, 1
      vpxor ymm\n, ymm\n, ymm10
    .endif
  .endr
.endm

# Put the planes' bytes where the elements have them.
#   in:       ymm12-15; \patterns, a `vpshufb` control for each plane
#   out:      32 bytes at \to; with \merge, OR-ed into what they held
#   clobbers: ymm9, ymm10
.macro avx2_arrange to, patterns, planes, merge
    vpshufb ymm9, ymm12, ymmword ptr [\patterns]
  .irp n, 13, 14, 15
    .if \n - 12 < \planes
      vpshufb ymm10, ymm\n, ymmword ptr [\patterns + 32 * (\n - 12)]
      vpor ymm9, ymm9, ymm10
    .endif
  .endr
  .if \merge
    vpor ymm9, ymm9, ymmword ptr [\to]
  .endif
    vmovdqu ymmword ptr [\to], ymm9
.endm
