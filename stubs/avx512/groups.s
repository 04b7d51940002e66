# Fetch an element of up to 16 bytes from a long table, with one comparison for each aligned group of four lines.
#
# Each dword of the element has a lane to itself, which takes all the lines of that dword's group. A group lies within
# one page.

#   in:       zmm\distance, zmm\limit and zmm\first, from packed_aim
#   out:      zmm\dwords, the number of the first dword from the element's on that each lane can hold
#             zmm\distance, the groups before that dword's, or -1 if it is past the element; zmm\limit, all ones
#   clobbers: k\kl
.macro groups_aim dwords, distance, limit, first, kl
    vpslld zmm\distance, zmm\distance, 28
    vpsrld zmm\distance, zmm\distance, 28
    vpcmpgtd k\kl, zmm\distance, zmm\limit
    vpaddd zmm\dwords, zmm\distance, zmm\first
    vpsrld zmm\distance, zmm\dwords, 6
    vpternlogd zmm\limit, zmm\limit, zmm\limit, 0xff
    vmovdqa32 zmm\distance {k\kl}, zmm\limit
.endm

# With a register for \line, all of the group must be readable. With 0 there, the loads have a secret mask.
#   in:       zmm\distance; zmm\ones, all ones
#   out:      zmm\a, zmm\b, zmm\c and zmm\d, one for each line; zmm\distance, for the next group
#   clobbers: k\kl, zmm\line
.macro group at, a, b, c, d, distance, ones, kl, line
    vptestnmd k\kl, zmm\distance, zmm\distance
    vpaddd zmm\distance, zmm\distance, zmm\ones
    .set .Lat, 0
  .irp found, \a, \b, \c, \d
    .if \line
      vmovdqa32 zmm\line, zmmword ptr [\at + .Lat]
      vmovdqa32 zmm\found {k\kl}, zmm\line
    .else
      vmovdqa32 zmm\found {k\kl}, zmmword ptr [\at + .Lat]
    .endif
    .set .Lat, .Lat + 64
  .endr
.endm

# Give each lane its own line's dword.
#   in:       zmm\a to zmm\d; zmm\dwords; \bits, the address of the dwords 16 and 32
#   out:      zmm\a
#   clobbers: zmm\c, k\kl
.macro groups_join a, b, c, d, dwords, kl, bits
    vptestmd k\kl, zmm\dwords, dword ptr [\bits]{1to16}
    vmovdqa32 zmm\a {k\kl}, zmm\b
    vmovdqa32 zmm\c {k\kl}, zmm\d
    vptestmd k\kl, zmm\dwords, dword ptr [\bits + 4]{1to16}
    vmovdqa32 zmm\a {k\kl}, zmm\c
.endm
