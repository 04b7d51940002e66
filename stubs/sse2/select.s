# Fetch one element by reading a whole table and masking off the rest.
#
# A table is cut into groups of 64 bytes, counted from its start. Four masks pick the element's place in every group,
# and a fifth, made for each group in turn, picks the group. The element is a unit of 1 to 16 bytes at a multiple of
# its size. \k is the address of the constants for that size:
#
#   +0    for each byte of a group, the offset of the unit that it belongs to
#   +128  a dword with the bits of an offset that pick a unit within its group
#   +160  zeros
#   +192  ones

# Split an offset.
#   in:       xmm12, the offset in its low dword
#   out:      xmm12, the group's number in every dword; xmm13, the unit's offset there in every byte
#   clobbers: nothing
.macro sse2_aim k
    movdqa xmm13, xmm12
    pand xmm13, xmmword ptr [\k + 128]
    punpcklbw xmm13, xmm13
    pshuflw xmm13, xmm13, 0
    pshufd xmm13, xmm13, 0
    psrld xmm12, 6
    pshufd xmm12, xmm12, 0
.endm

# Begin a sweep of a table of \bytes.
#   in:       xmm13, from sse2_aim
#   out:      xmm8-11, the unit's bytes in each quarter of a group; xmm13, zero
#   clobbers: nothing
.macro sse2_select_begin bytes, k
  .irp n, 8, 9, 10, 11
    .if \bytes > 16 * (\n - 8)
      movdqa xmm\n, xmmword ptr [\k + 16 * (\n - 8)]
      pcmpeqb xmm\n, xmm13
    .endif
  .endr
    pxor xmm13, xmm13
.endm

# Load the last 1 to 15 bytes of a table, and none beyond.
#   out:      xmm14
#   clobbers: xmm15, \spare
.macro sse2_load_rest at, bytes, spare
    pxor xmm14, xmm14
  .irp piece, 1, 2, 4, 8
    .if \bytes & \piece
      pslldq xmm14, \piece
      sse2_load 15, \at+(\bytes&(-2*\piece)), \piece, \spare
      por xmm14, xmm15
    .endif
  .endr
.endm

# One group, or the first \bytes of it. If it is \alone in its table, it is sure to be the one.
#   in:       xmm8-11; xmm12, zero if this is the group
#   out:      xmm13, with the unit added in its own bytes; xmm12, for the next group
#   clobbers: xmm14, xmm15, \spare
.macro sse2_select at, bytes, alone, k, spare
  .irp n, 11, 10, 9, 8
    .if (\bytes - 1) / 16 == \n - 8
      .if \bytes % 16
        sse2_load_rest \at+16*(\n-8), (\bytes%16), \spare
      .else
        movdqu xmm14, xmmword ptr [\at + 16 * (\n - 8)]
      .endif
      pand xmm14, xmm\n
    .elseif \bytes > 16 * (\n - 8)
      movdqu xmm15, xmmword ptr [\at + 16 * (\n - 8)]
      pand xmm15, xmm\n
      por xmm14, xmm15
    .endif
  .endr
  .if \alone == 0
    pxor xmm15, xmm15
    pcmpeqd xmm15, xmm12
    paddd xmm12, xmmword ptr [\k + 192]
    pand xmm14, xmm15
  .endif
    por xmm13, xmm14
.endm

# End a sweep.
#   in:       xmm13, zero but for the unit
#   out:      xmm13, with the unit in its low bytes
#   clobbers: xmm14
.macro sse2_select_end unit
  .if \unit <= 8
    pshufd xmm14, xmm13, 0x4e
    por xmm13, xmm14
  .endif
  .if \unit == 1
    pxor xmm14, xmm14
    psadbw xmm13, xmm14
  .elseif \unit <= 4
    pshufd xmm14, xmm13, 0xb1
    por xmm13, xmm14
  .endif
  .if \unit == 2
    pshuflw xmm14, xmm13, 0xb1
    por xmm13, xmm14
  .endif
.endm

# One dword of an element that is a XOR of up to eight constants, chosen by the bits of a code.
#   in:       xmm13, the code in its low dword; at \terms: eight dwords with one bit each, the eight constants, and a
#             dword to XOR with the sum; \bits, how many bits the codes have
#   out:      the dword at \to
#   clobbers: xmm8-10
.macro sse2_decode to, terms, bits
    pshufd xmm8, xmm13, 0
  .if \bits > 4
    movdqa xmm9, xmm8
    pand xmm9, xmmword ptr [\terms + 16]
    pcmpeqd xmm9, xmmword ptr [\terms + 16]
    pand xmm9, xmmword ptr [\terms + 48]
  .endif
    pand xmm8, xmmword ptr [\terms]
    pcmpeqd xmm8, xmmword ptr [\terms]
    pand xmm8, xmmword ptr [\terms + 32]
  .if \bits > 4
    pxor xmm8, xmm9
  .endif
    pxor xmm8, xmmword ptr [\terms + 64]
    pshufd xmm10, xmm8, 0x4e
    pxor xmm8, xmm10
    pshufd xmm10, xmm8, 0xb1
    pxor xmm8, xmm10
    movd dword ptr [\to], xmm8
.endm
