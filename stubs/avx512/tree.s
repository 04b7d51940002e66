# The permute tree: look up 16 dwords at once, reading every line of the table whatever the indices are.
#
# Bits 0-4 of an index choose among the 32 dwords of two lines, by `vpermt2d`. Bits 5, 6 and 7 choose among those
# results, by masks. A table of more than 1 KiB is a row of such trees.
#
# A table is `\base + \at`. With \need = 0 all of its lines must be readable. Otherwise zmm\need holds, in every
# lane, one bit for each line that some index falls in, and only those lines are accessed.

# One line.
#   in:       \line, its number in the tree
#   out:      zmm\out; zero if the line is not needed
#   clobbers: k\kl, if \need
.macro tree_line out, base, at, line, need, kl
  .if \need
    vpslld zmm\out, zmm\need, 31 - (\line)
    vpmovd2m k\kl, zmm\out
    vmovdqa32 zmm\out {k\kl}{z}, zmmword ptr [\base + \at + 64 * (\line)]
  .else
    vmovdqu32 zmm\out, zmmword ptr [\base + \at + 64 * (\line)]
  .endif
.endm

# Up to two lines, from \first, of a tree of \lines.
#   in:       zmm\index
#   out:      zmm\out
#   clobbers: zmm\spare and k\kl, if \need
.macro tree_2 out, index, base, at, first, lines, need, kl, spare
    tree_line \out, \base, \at, \first, \need, \kl
  .if \lines - (\first) == 1
    vpermd zmm\out, zmm\index, zmm\out
  .elseif \need
    tree_line \spare, \base, \at, (\first+1), \need, \kl
    vpermt2d zmm\out, zmm\index, zmm\spare
  .else
    vpermt2d zmm\out, zmm\index, zmmword ptr [\base + \at + 64 * (\first + 1)]
  .endif
.endm

# Up to four, eight and sixteen lines, likewise.
#   in:       k\k5, k\k6, k\k7: those bits of each index
#   clobbers: zmm\t1, zmm\t2, zmm\t3 as well
.macro tree_4 out, index, base, at, first, lines, need, kl, spare, k5, t1
    tree_2 \out, \index, \base, \at, \first, \lines, \need, \kl, \spare
  .if \lines - (\first) > 2
    tree_2 \t1, \index, \base, \at, (\first+2), \lines, \need, \kl, \spare
    vpblendmd zmm\out {k\k5}, zmm\out, zmm\t1
  .endif
.endm

.macro tree_8 out, index, base, at, first, lines, need, kl, spare, k5, t1, k6, t2
    tree_4 \out, \index, \base, \at, \first, \lines, \need, \kl, \spare, \k5, \t1
  .if \lines - (\first) > 4
    tree_4 \t2, \index, \base, \at, (\first+4), \lines, \need, \kl, \spare, \k5, \t1
    vpblendmd zmm\out {k\k6}, zmm\out, zmm\t2
  .endif
.endm

.macro tree_16 out, index, base, at, lines, need, kl, spare, k5, t1, k6, t2, k7, t3
    tree_8 \out, \index, \base, \at, 0, \lines, \need, \kl, \spare, \k5, \t1, \k6, \t2
  .if \lines > 8
    tree_8 \t3, \index, \base, \at, 8, \lines, \need, \kl, \spare, \k5, \t1, \k6, \t2
    vpblendmd zmm\out {k\k7}, zmm\out, zmm\t3
  .endif
.endm

# The masks for trees of up to \lines.
#   in:       zmm\index
#   out:      k\k5, k\k6, k\k7, as far as they are needed
#   clobbers: zmm\spare
.macro tree_masks index, lines, spare, k5, k6, k7
  .if \lines > 2
    vpslld zmm\spare, zmm\index, 26
    vpmovd2m k\k5, zmm\spare
  .endif
  .if \lines > 4
    vpslld zmm\spare, zmm\index, 25
    vpmovd2m k\k6, zmm\spare
  .endif
  .if \lines > 8
    vpslld zmm\spare, zmm\index, 24
    vpmovd2m k\k7, zmm\spare
  .endif
.endm

# Look the indices up in a last line that may be read only in part.
#   in:       zmm\index; \minus_first, the address of a dword: 0 less the number of that line's first
#             \bytes, the address of a qword with a bit for each readable byte
#   out:      zmm\out; k\before, the lanes that fall in an earlier line
#   clobbers: zmm\spare
.macro tree_tail out, before, spare, index, address, minus_first, bytes
    vpaddd zmm\spare, zmm\index, dword ptr [\minus_first]{1to16}
    kmovq k\before, qword ptr [\bytes]
    vmovdqu8 zmm\out {k\before}{z}, zmmword ptr [\address]
    vpermd zmm\out, zmm\spare, zmm\out
    vpmovd2m k\before, zmm\spare
.endm

# Which lines of this tree the indices fall in. An index outside the tree names none.
#   in:       zmm\index, every lane of which is an index that the program really uses
#   out:      zmm\need
#   clobbers: zmm\spare
.macro tree_needs need, index, spare
    vpternlogd zmm\need, zmm\index, zmm\index, 0xff
    vpsrld zmm\need, zmm\need, 31
    vpsrld zmm\spare, zmm\index, 4
    vpsllvd zmm\need, zmm\need, zmm\spare
  .irp lanes, 8, 4, 2, 1
    valignd zmm\spare, zmm\need, zmm\need, \lanes
    vpord zmm\need, zmm\need, zmm\spare
  .endr
.endm

# Move on to the next tree of a row. The low eight bits of each index, and so the masks, stay as they are.
#   in:       zmm\index; \minus_256, the address of that dword
#   out:      zmm\index, negative for lanes that an earlier tree has answered
#   clobbers: nothing
.macro tree_advance index, minus_256
    vpaddd zmm\index, zmm\index, dword ptr [\minus_256]{1to16}
.endm

# Take this tree's answers for the lanes that no earlier tree has answered.
#   in:       zmm\out, zmm\fresh, zmm\index
#   out:      zmm\out
#   clobbers: k\kl
.macro tree_keep out, fresh, index, kl
    vpmovd2m k\kl, zmm\index
    vpblendmd zmm\out {k\kl}, zmm\fresh, zmm\out
.endm

# The end of a loop over trees. It counts in rcx so that it needs no flag.
#   in:       rcx, the trees still to do, this one included; \base, a register
#   out:      rcx; \base, at the next tree
#   clobbers: nothing
.macro tree_repeat top, base
    lea \base, [\base + 1024]
    lea rcx, [rcx - 1]
    jrcxz 1f
    jmp \top
1:
.endm
