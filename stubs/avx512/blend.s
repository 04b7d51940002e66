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

# One line, at \address. With \kt, only the bytes in that mask, which is public and never empty.
#   in:       zmm\distance, zmm\value, zmm\bytes; zmm\spill, or 0; \steps, the address of the qwords -1 and 8
#   out:      memory; zmm\distance, for the next line
#   clobbers: zmm\line, k\kl
.macro blend_line address, distance, value, bytes, spill, line, kl, steps, kt
  .if \kt
    vmovdqu8 zmm\line {k\kt}{z}, zmmword ptr [\address]
  .else
    vmovdqu64 zmm\line, zmmword ptr [\address]
  .endif
    vptestnmq k\kl, zmm\distance, zmm\distance
    vpternlogq zmm\line {k\kl}, zmm\value, zmm\bytes, 0xd8
  .if \spill
    vpcmpeqq k\kl, zmm\distance, qword ptr [\steps]{1to8}
    vpternlogq zmm\line {k\kl}, zmm\value, zmm\spill, 0xd8
  .endif
  .if \kt
    vmovdqu8 zmmword ptr [\address] {k\kt}, zmm\line
  .else
    vmovdqu64 zmmword ptr [\address], zmm\line
  .endif
    vpsubq zmm\distance, zmm\distance, qword ptr [\steps + 8]{1to8}
.endm
