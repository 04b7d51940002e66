# VeCT's packed loads: one load for each line of a table, which keeps the lanes that fall in that line.

# The end of a loop over lines. It counts in rcx so that it needs no flag.
#   in:       rcx, the rounds still to do, this one included
#   out:      rcx
#   clobbers: nothing
.macro count_down top
    lea rcx, [rcx - 1]
    jrcxz 1f
    jmp \top
1:
.endm

# Prepare to load one element that starts on a dword.
#   in:       xmm\first, the number of its first dword; \iota, the address of the dwords 0 to 15
#             \extra, the address of a dword: how many more it covers
#   out:      zmm\first, in every lane; zmm\distance, each lane's from it; zmm\limit; zmm\found, zero
#   clobbers: nothing
.macro packed_aim first, distance, limit, found, iota, extra
    vpbroadcastd zmm\first, xmm\first
    vmovdqa32 zmm\distance, zmmword ptr [\iota]
    vpsubd zmm\distance, zmm\distance, zmm\first
    vpbroadcastd zmm\limit, dword ptr [\extra]
    vpxord xmm\found, xmm\found, xmm\found
.endm

# The same for an element that may start at any byte. Only dwords that hold some of it are loaded.
#   in:       xmm\first, its offset in bytes; \extra, the address of a dword: its size less one
#   out:      as above; zmm\shift, the bits below it in its first dword
#   clobbers: nothing
.macro packed_aim_at_byte first, distance, limit, found, iota, extra, shift
    vpbroadcastd zmm\shift, xmm\first
    vpsrld zmm\first, zmm\shift, 2
    packed_aim \first, \distance, \limit, \found, \iota, \extra
    vpslld zmm\shift, zmm\shift, 30      # before the size is added, or a decoy's offset of -1 would wrap round
    vpsrld zmm\shift, zmm\shift, 30
    vpaddd zmm\limit, zmm\limit, zmm\shift
    vpsrld zmm\limit, zmm\limit, 2
    vpslld zmm\shift, zmm\shift, 3
.endm

# One aligned line, under a secret mask that is empty unless the element is there.
#   in:       zmm\distance, zmm\limit; \sixteen, the address of that dword
#   out:      zmm\found; zmm\distance, for the next line
#   clobbers: k\kl
.macro packed_line address, found, distance, limit, kl, sixteen
    vpcmpud k\kl, zmm\distance, zmm\limit, 2
    vmovdqa32 zmm\found {k\kl}, zmmword ptr [\address]
    vpaddd zmm\distance, zmm\distance, dword ptr [\sixteen]{1to16}
.endm

# Rotate the element's first dword to the bottom.
#   in:       zmm\found; zmm\first; \iota as above
#   out:      zmm\found
#   clobbers: zmm\first
.macro packed_extract found, first, iota
    vpaddd zmm\first, zmm\first, zmmword ptr [\iota]
    vpermd zmm\found, zmm\first, zmm\found
.endm

# Join the two aligned dwords that each lane's dword straddles.
#   in:       zmm\low, zmm\high; zmm\shift, in bits; \thirty_two, the address of that dword
#   out:      zmm\low
#   clobbers: zmm\high, zmm\spare
.macro join_dwords low, high, shift, spare, thirty_two
    vpsrlvd zmm\low, zmm\low, zmm\shift
    vpbroadcastd zmm\spare, dword ptr [\thirty_two]
    vpsubd zmm\spare, zmm\spare, zmm\shift
    vpsllvd zmm\high, zmm\high, zmm\spare
    vpord zmm\low, zmm\low, zmm\high
.endm

# One line for a batch. With \kt, only the bytes in that mask, which is public. With \sparse, the line is aligned
# and is read only if some lane falls in it.
#   in:       zmm\index, each lane's dword, counted from this line; zmm\sixteen, that number in every lane
#   out:      zmm\found, in the lanes that fall in this line; zmm\index, for the next
#   clobbers: k\kl, zmm\line, k\sparse
.macro packed_batch_line address, found, index, sixteen, kl, line, kt, sparse
    vpcmpud k\kl, zmm\index, zmm\sixteen, 1
  .if \sparse
    vpbroadcastmw2d zmm\line, k\kl
    vptestmd k\sparse, zmm\line, zmm\line
    vmovdqa32 zmm\line {k\sparse}{z}, zmmword ptr [\address]
  .elseif \kt
    vmovdqu8 zmm\line {k\kt}{z}, zmmword ptr [\address]
  .else
    vmovdqu32 zmm\line, zmmword ptr [\address]
  .endif
    vpermd zmm\found {k\kl}, zmm\index, zmm\line
    vpsubd zmm\index, zmm\index, zmm\sixteen
.endm

# Split offsets in bytes into dwords and places within them.
#   in:       zmm\offsets
#   out:      zmm\index; zmm\shift, the bits below each byte
#   clobbers: nothing
.macro split_offsets index, shift, offsets
    vpslld zmm\shift, zmm\offsets, 30
    vpsrld zmm\shift, zmm\shift, 27
    vpsrld zmm\index, zmm\offsets, 2
.endm

# Count offsets from the line in which a table starts.
#   in:       \start, a register; zmm\offsets, in bytes from it; \sixty_three, the address of that qword
#   out:      \start, rounded down; zmm\offsets; zmm\skew, the difference, in every lane
#   clobbers: \scratch
.macro count_from_line start, offsets, skew, scratch, sixty_three
    vmovq xmm\skew, \start
    vpandq xmm\skew, xmm\skew, qword ptr [\sixty_three]{1to2}
    vpextrb \scratch, xmm\skew, 0
    vpbroadcastd zmm\skew, xmm\skew
    vpaddd zmm\offsets, zmm\offsets, zmm\skew
    not \scratch
    lea \start, [\start + \scratch + 1]
.endm

# Jumps on rcx that need no flag and reach any distance.
#   in:       rcx, which must be public
#   out:      nothing
#   clobbers: nothing
.macro jump_unless_zero target
    jrcxz 1f
    jmp \target
1:
.endm

.macro jump_if_zero target
    jump_unless_zero 3f
    jmp \target
3:
.endm
