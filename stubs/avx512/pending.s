# Batches of stores. Each store is noted in three vectors, and one sweep then makes them all.
#
# A lane notes one aligned dword: its number, its value and, where some elements are narrower, which of its bytes are
# set. The newest is in lane 0, and the oldest is repeated up to the top. A store also updates every earlier lane that
# has its dword, so that among colliding lanes the highest holds what program order would leave.

# Note a piece of a store. With \first there is no earlier one. \bytes is 0 in a batch of whole dwords.
#   in:       zmm\index, zmm\value and zmm\mask, the same in every lane
#   out:      zmm\indices, zmm\values, zmm\bytes
#   clobbers: k\kl
.macro note_piece indices, values, bytes, index, value, mask, kl, first
  .if \first
    vmovdqa32 zmm\indices, zmm\index
    vmovdqa32 zmm\values, zmm\value
    .if \bytes
      vmovdqa32 zmm\bytes, zmm\mask
    .endif
  .else
    valignd zmm\indices, zmm\indices, zmm\index, 15
    valignd zmm\values, zmm\values, zmm\value, 15
    vpcmpeqd k\kl, zmm\indices, zmm\index
    .if \bytes
      valignd zmm\bytes, zmm\bytes, zmm\mask, 15
      vpternlogd zmm\values {k\kl}, zmm\value, zmm\mask, 0xd8
      vpord zmm\bytes {k\kl}, zmm\bytes, zmm\mask
    .else
      vmovdqa32 zmm\values {k\kl}, zmm\value
    .endif
  .endif
.endm

# One step towards the reverse map, which gives each dword of a line a bit for every store that falls on that place
# in some line.
#   in:       zmm\map, all ones before the first step; zmm\indices; \bit, the address of a dword with one of bits 0-3
#             \places, that of a line that is all ones in the dwords whose number has that bit
#   out:      zmm\map
#   clobbers: zmm\spare, k\kl
.macro narrow_map map, indices, spare, kl, bit, places
    vptestmd k\kl, zmm\indices, dword ptr [\bit]{1to16}
    vpbroadcastmw2d zmm\spare, k\kl
    vpternlogd zmm\map, zmm\spare, zmmword ptr [\places], 0x90
.endm

# Find the store that wins each dword of the next line.
#   in:       zmm\wait, the lines to go for each store; zmm\map; \one, the address of that dword
#             zmm\slot, or 0: not zero in the dwords that are written anyway
#   out:      zmm\winner, 15 less its lane; k\kl, the dwords to write; zmm\wait, for the line after
#   clobbers: nothing
.macro map_line winner, wait, map, slot, kl, one
    vptestnmd k\kl, zmm\wait, zmm\wait
    vpbroadcastmw2d zmm\winner, k\kl
  .if \slot
    vpternlogd zmm\winner, zmm\map, zmm\slot, 0xea
  .else
    vpandd zmm\winner, zmm\winner, zmm\map
  .endif
    vptestmd k\kl, zmm\winner, zmm\winner
    vplzcntd zmm\winner, zmm\winner
    vpsubd zmm\wait, zmm\wait, dword ptr [\one]{1to16}
.endm

# Store them to a line of a dummy-slot copy.
#   in:       zmm\winner and k\kl, from map_line; zmm\values and zmm\bytes (or 0), with their lanes reversed
#             zmm\slot, all ones in the slot
#   out:      memory
#   clobbers: zmm\winner, zmm\spare, k\kl
.macro map_to_slots address, winner, kl, values, bytes, slot, spare
  .if \bytes
    vpermd zmm\spare {k\kl}{z}, zmm\winner, zmm\bytes
    vpord zmm\spare, zmm\spare, zmm\slot
    vpmovb2m k\kl, zmm\spare
    vpermd zmm\winner, zmm\winner, zmm\values
    vmovdqu8 zmmword ptr [\address] {k\kl}, zmm\winner
  .else
    vpermd zmm\winner, zmm\winner, zmm\values
    vmovdqu32 zmmword ptr [\address] {k\kl}, zmm\winner
  .endif
.endm

# Or blend them into a line that was loaded.
#   in:       zmm\line; the rest as for map_to_slots
#   out:      zmm\line
#   clobbers: zmm\winner, zmm\spare
.macro map_to_line line, winner, kl, values, bytes, spare
  .if \bytes
    vpermd zmm\spare {k\kl}{z}, zmm\winner, zmm\bytes
    vpermd zmm\winner, zmm\winner, zmm\values
    vpternlogd zmm\line, zmm\winner, zmm\spare, 0xd8
  .else
    vpermd zmm\line {k\kl}, zmm\winner, zmm\values
  .endif
.endm
