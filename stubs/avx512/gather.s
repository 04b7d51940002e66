# VeCT's gathers and scatters. Each has a full mask and touches the same lines whatever its targets are.
#
# With m targets, a round covers a window of 17 - m lines. The first m - 1 lanes hold one target each if it is in
# the window. Every other lane stands for one line, and holds the last target if that is in its line. A lane with no
# target points to a fixed dword of its line, or of the window's first.

# The indices of one round.
#   in:       zmm\targets, in dwords, the last repeated to the top; zmm\window, the first dword that each lane covers
#             \widths, the address of how many each covers; zmm\last, the highest dword that may be touched
#             \rest, if given, the address of a dword: where in a line a lane with no target points
#             \step, the address of a dword: the dwords in a window
#   out:      zmm\index; k\hit, the lanes that hold a target; zmm\window, for the next round
#   clobbers: nothing
.macro round_indices index, hit, targets, window, widths, last, step, rest
    vpsubd zmm\index, zmm\targets, zmm\window
    vpcmpud k\hit, zmm\index, zmmword ptr [\widths], 1
  .ifnb \rest
    vpaddd zmm\index, zmm\window, dword ptr [\rest]{1to16}
    vpminud zmm\index, zmm\index, zmm\last
  .else
    vpminud zmm\index, zmm\window, zmm\last
  .endif
    vmovdqa32 zmm\index {k\hit}, zmm\targets
    vpaddd zmm\window, zmm\window, dword ptr [\step]{1to16}
.endm

# A gather of aligned dwords. The mask comes from memory, so that the second scan can see that it is public.
#   in:       \table, a register, aligned to a line; zmm\index; \ones, the address of a word of ones
#   out:      zmm\out
#   clobbers: k\full
.macro gather_all out, table, index, full, ones
    kmovw k\full, word ptr [\ones]
    vpxord xmm\out, xmm\out, xmm\out
    vpgatherdd zmm\out {k\full}, [\table + zmm\index * 4]
.endm

# The scatter to match. Where lanes collide, the highest wins.
#   in:       zmm\values; the rest as for gather_all
#   out:      memory
#   clobbers: k\full
.macro scatter_all values, table, index, full, ones
    kmovw k\full, word ptr [\ones]
    vpscatterdd [\table + zmm\index * 4] {k\full}, zmm\values
.endm

# Keep what a round fetched for its targets.
#   in:       zmm\fetched; k\hit
#   out:      zmm\found; k\seen, the lanes of it that are filled
#   clobbers: nothing
.macro gather_keep found, seen, fetched, hit
    vmovdqa32 zmm\found {k\hit}, zmm\fetched
    korw k\seen, k\seen, k\hit
.endm
