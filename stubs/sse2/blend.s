# The in-place store: read all of an object, blend a unit in where it belongs, and write all back.
#
# No byte outside the object is accessed, since another thread may own it. Groups, units and \k are as in select.s.

# Begin a sweep.
#   in:       the \unit bytes at \value; xmm12, from sse2_aim; \real, the address of the predicate if there is one
#   out:      xmm8, the unit repeated; xmm12, which on a decoy path is no group's number
#   clobbers: xmm14, \spare
.macro sse2_blend_begin value, unit, k, spare, real
    sse2_load 8, \value, \unit, \spare
  .if \unit == 1
    punpcklbw xmm8, xmm8
  .endif
  .if \unit <= 2
    pshuflw xmm8, xmm8, 0
  .endif
  .if \unit <= 4
    pshufd xmm8, xmm8, 0
  .else
    punpcklqdq xmm8, xmm8
  .endif
  .ifnb \real
    movd xmm14, dword ptr [\real]
    pshufd xmm14, xmm14, 0
    pandn xmm14, xmmword ptr [\k + 192]
    por xmm12, xmm14
  .endif
.endm

# The \bytes bytes at \offset in a group.
#   in:       xmm8; xmm9, the unit's offset in every byte, or all ones
#   out:      memory
#   clobbers: xmm10, xmm14, xmm15, \spare
.macro sse2_blend_piece at, offset, bytes, k, spare, low16, low8
    movdqu xmm14, xmmword ptr [\k + \offset]
    pcmpeqb xmm14, xmm9
    sse2_load 15, \at+\offset, \bytes, \spare
    movdqa xmm10, xmm15
    pxor xmm10, xmm8
    pand xmm10, xmm14
    pxor xmm15, xmm10
    sse2_store \at+\offset, 15, \bytes, \spare, \low16, \low8
.endm

# One group, or the first \bytes of it.
#   in:       xmm8; xmm12, zero if this is the group; xmm13, from sse2_aim
#   out:      memory; xmm12, for the next group
#   clobbers: xmm9, xmm10, xmm14, xmm15; \spare, unless \bytes is a multiple of 4
.macro sse2_blend at, bytes, k, spare, low16, low8
    pxor xmm9, xmm9
    pcmpeqd xmm9, xmm12
    paddd xmm12, xmmword ptr [\k + 192]
    pandn xmm9, xmmword ptr [\k + 192]
    por xmm9, xmm13
  .irp offset, 0, 16, 32, 48
    .if \bytes >= \offset + 16
      sse2_blend_piece \at, \offset, 16, \k
    .endif
  .endr
  .irp piece, 8, 4, 2, 1
    .if \bytes & \piece
      sse2_blend_piece \at, (\bytes&(-2*\piece)), \piece, \k, \spare, \low16, \low8
    .endif
  .endr
.endm
