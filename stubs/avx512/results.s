# Put the fetched pieces in order, and hand each element to the instruction that wanted it.

# Move the bytes of each lane to where that lane's element has them.
#   in:       zmm\column; \pattern, the address of a `vpshufb` control
#   out:      zmm\out; with \merge, OR-ed into what it held
#   clobbers: zmm\column
.macro arrange out, column, pattern, merge
  .if \merge
    vpshufb zmm\column, zmm\column, zmmword ptr [\pattern]
    vpord zmm\out, zmm\out, zmm\column
  .else
    vpshufb zmm\out, zmm\column, zmmword ptr [\pattern]
  .endif
.endm

# Copy an element of up to 16 bytes to the bottom of an xmm register. What lies above it is unspecified.
#   in:       zmm\results; \offset, in bytes; the element lies within one quarter
#   out:      xmm\out
#   clobbers: the rest of zmm\out
.macro take_vector out, results, offset
    vextracti32x4 xmm\out, zmm\results, \offset / 16
  .if \offset % 16
    vpsrldq xmm\out, xmm\out, \offset % 16
  .endif
.endm

# Go to \outside unless an offset is within a table. In the analysed calls it always is, so this shows nothing.
#   in:       \offset, a register; \span, the address of the highest valid offset, a qword
#             \real, the address of the predicate if there is one: a decoy never goes there
#   out:      nothing
#   clobbers: zmm\spare, k\kl, rcx
.macro guard_offset offset, span, outside, spare, kl, real
    vmovq xmm\spare, \offset
    vpcmpuq k\kl, xmm\spare, qword ptr [\span]{1to2}, 6
  .ifnb \real
    vmovq xmm\spare, qword ptr [\real]
    vptestmq k\kl {k\kl}, xmm\spare, xmm\spare
  .endif
    kmovb ecx, k\kl
    jrcxz 1f
    jmp \outside
1:
.endm

# The original load, for a caller that the guard turned away.
#   in:       \address, a register; \bytes, 1 to 16
#   out:      xmm\out
#   clobbers: k\kl, rcx
.macro load_plainly out, address, bytes, kl
    mov ecx, (1 << \bytes) - 1
    kmovw k\kl, ecx
    vmovdqu8 xmm\out {k\kl}{z}, xmmword ptr [\address]
.endm
