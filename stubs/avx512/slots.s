# The dummy-slot layout: an aligned copy of an object in which each line gives up its last 4 or 8 bytes. A store
# writes to that slot in every line, so its mask is never empty and it has no need to read a line first.

# Turn offsets in the object into offsets in the copy.
#   in:       zmm\offsets, in units of which a slot has 1 << \log
#             \inverse, the address of 16 dwords: 65536 over the slots of data in a line, rounded up
#   out:      zmm\offsets
#   clobbers: zmm\spare
.macro skip_slots offsets, spare, log, inverse
  .if \log
    vpsrld zmm\spare, zmm\offsets, \log
    vpmulhuw zmm\spare, zmm\spare, zmmword ptr [\inverse]
    vpslld zmm\spare, zmm\spare, \log
  .else
    vpmulhuw zmm\spare, zmm\offsets, zmmword ptr [\inverse]
  .endif
    vpaddd zmm\offsets, zmm\offsets, zmm\spare
.endm

# Prepare to store one aligned element, in lanes of type \t that have 1 << \log bytes.
#   in:       xmm\offset, in bytes from the first line; \iota, the address of the lanes' numbers; \lanes, that of a
#             line with the element's length in every lane; \idle, that of a line of ones, with zero in the slot if any
#   out:      zmm\wait, the lines to go until each lane is written; zmm\step, -1 in the element's lanes and else zero
#   clobbers: zmm\offset, k\kl
.macro slot_aim t, log, offset, wait, step, kl, iota, lanes, idle
    vpslld xmm\step, xmm\offset, 26
    vpsrld xmm\step, xmm\step, 26 + \log
    vpbroadcast\t zmm\step, xmm\step
    vmovdqa32 zmm\wait, zmmword ptr [\iota]
    vpsub\t zmm\step, zmm\wait, zmm\step
    vpcmpu\t k\kl, zmm\step, zmmword ptr [\lanes], 1
    vpsrld xmm\offset, xmm\offset, 6
    vmovdqa32 zmm\wait, zmmword ptr [\idle]
    vpbroadcast\t zmm\wait {k\kl}, xmm\offset
    vpmovm2\t zmm\step, k\kl
.endm

# One line of that store, in lanes of \bits. The mask has the slot, and the element if it is here.
#   in:       zmm\value, the element repeated; zmm\wait and zmm\step
#   out:      memory; zmm\wait, for the next line
#   clobbers: k\kl
.macro slot_line address, t, bits, value, wait, step, kl
    vptestnm\t k\kl, zmm\wait, zmm\wait
    vmovdqu\bits zmmword ptr [\address] {k\kl}, zmm\value
    vpadd\t zmm\wait, zmm\wait, zmm\step
.endm

# Test whether an offset is above a limit.
#   in:       \offset, a register; \limit, the address of a qword
#   out:      xmm\spare, the offset; k\kl, with bit 0 set if it is and no other
#   clobbers: nothing
.macro test_above offset, limit, spare, kl
    vmovq xmm\spare, \offset
    vpcmpuq k\kl, xmm\spare, qword ptr [\limit]{1to2}, 6
.endm
