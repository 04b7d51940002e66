# The in-place store: read every line of an object, blend the element into the one that it falls in, write all back.
#
# No byte outside the object is accessed, since another thread may own it, and no mask of a memory access depends
# on a secret. Lines count from the object's start, whatever its alignment.

# Place an element within its qword.
#   in:       xmm\offset, in bytes from the object's start; xmm\value, the element in its low bytes
#             \ones, the address of a qword with the element's bytes set; \iota, that of the qwords 0 to 7
#   out:      zmm\value and zmm\bytes, the element and its bytes' mask, in every lane
#             zmm\offset, each lane's distance in qwords from the element; zmm\shift, the element's bit offset
#   clobbers: nothing
.macro blend_place offset, value, bytes, shift, ones, iota
    vpbroadcastq zmm\offset, xmm\offset
    vpsllq zmm\shift, zmm\offset, 61
    vpsrlq zmm\shift, zmm\shift, 58
    vpsrlq zmm\offset, zmm\offset, 3
    vpsubq zmm\offset, zmm\offset, zmmword ptr [\iota]
    vpbroadcastq zmm\value, xmm\value
    vprolvq zmm\value, zmm\value, zmm\shift
    vpbroadcastq zmm\bytes, qword ptr [\ones]
    vpsllvq zmm\bytes, zmm\bytes, zmm\shift
.endm

# For an element that may straddle two qwords: the bytes that spill into the second. The value, being rotated,
# already has them in place.
#   in:       zmm\shift and zmm\bytes, from blend_place; \ones as there
#   out:      zmm\spill
#   clobbers: nothing
.macro blend_straddle spill, bytes, shift, ones
    vpbroadcastq zmm\spill, qword ptr [\ones]
    vprolvq zmm\spill, zmm\spill, zmm\shift
    vpxorq zmm\spill, zmm\spill, zmm\bytes
.endm

# Blend the element into a line that was loaded, if it falls there.
#   in:       zmm\line, zmm\distance, zmm\value, zmm\bytes; zmm\spill, or 0; \steps, the address of the qwords -1 and 8
#   out:      zmm\line; zmm\distance, for the next line
#   clobbers: k\kl
.macro blend_line line, distance, value, bytes, spill, kl, steps
    vptestnmq k\kl, zmm\distance, zmm\distance
    vpternlogq zmm\line {k\kl}, zmm\value, zmm\bytes, 0xd8
  .if \spill
    vpcmpeqq k\kl, zmm\distance, qword ptr [\steps]{1to8}
    vpternlogq zmm\line {k\kl}, zmm\value, zmm\spill, 0xd8
  .endif
    vpsubq zmm\distance, zmm\distance, qword ptr [\steps + 8]{1to8}
.endm

# Or apply \operation to an aligned element where it lies, in lanes of type \t, which saves loading it first.
#   in:       zmm\line; zmm\wait, zero in the element's lane when its line comes; zmm\step, to add for each line
#             zmm\value, the other operand, repeated
#   out:      zmm\line; zmm\wait, for the next line
#   clobbers: k\kl
.macro update_line line, operation, t, value, wait, step, kl
    vptestnm\t k\kl, zmm\wait, zmm\wait
    \operation zmm\line {k\kl}, zmm\line, zmm\value
    vpadd\t zmm\wait, zmm\wait, zmm\step
.endm

# Load the first \count bytes of a line.
#   in:       \mask, the address of a qword with that many low bits set, unless \count is 64
#   out:      zmm\line
#   clobbers: k\kl
.macro load_low line, address, count, kl, mask
  .if \count == 64
    vmovdqu64 zmm\line, zmmword ptr [\address]
  .else
    kmovq k\kl, qword ptr [\mask]
    vmovdqu8 zmm\line {k\kl}{z}, zmmword ptr [\address]
  .endif
.endm

# Store them. A masked store would do, but the second scan would take it to reach the bytes beyond.
#   in:       zmm\line
#   out:      memory
#   clobbers: zmm\line
.macro store_low address, line, count
  .if \count == 64
    vmovdqu64 zmmword ptr [\address], zmm\line
  .endif
  .if \count & 32
    vmovdqu64 ymmword ptr [\address], ymm\line
    .if \count & 31
      vextracti64x4 ymm\line, zmm\line, 1
    .endif
  .endif
  .if \count & 16
    vmovdqu64 xmmword ptr [\address + (\count & 32)], xmm\line
    .if \count & 15
      vextracti32x4 xmm\line, ymm\line, 1
    .endif
  .endif
  .if \count & 8
    vpextrq qword ptr [\address + (\count & 48)], xmm\line, 0
  .endif
  .if \count & 4
    vpextrd dword ptr [\address + (\count & 56)], xmm\line, (\count & 8) / 4
  .endif
  .if \count & 2
    vpextrw word ptr [\address + (\count & 60)], xmm\line, (\count & 12) / 2
  .endif
  .if \count & 1
    vpextrb byte ptr [\address + (\count & 62)], xmm\line, \count & 14
  .endif
.endm
