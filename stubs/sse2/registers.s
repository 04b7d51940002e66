# Borrow xmm8-15, the only vector registers that the macros of this folder use.
#
# No macro here changes a flag or bits 128 and up of any register, or needs more than baseline x86-64. Each sends
# secrets only through instructions on Intel's data-operand-independent-timing list. \spare names a general register
# at 32 bits, and \low8 and \low16 name its low bits.

#   in:       \count registers from xmm8 on
#   out:      16 bytes for each at \at
#   clobbers: nothing
.macro sse2_keep at, count
  .irp n, 8, 9, 10, 11, 12, 13, 14, 15
    .if \n - 8 < \count
      movups xmmword ptr [\at + 16 * (\n - 8)], xmm\n
    .endif
  .endr
.endm

# Give them back, and then zero \wiped bytes at \at: none, or a multiple of 16.
#   in:       what sse2_keep left at \at
#   out:      the registers
#   clobbers: nothing
.macro sse2_give_back at, count, wiped
  .irp n, 9, 10, 11, 12, 13, 14, 15
    .if \n - 8 < \count
      movups xmm\n, xmmword ptr [\at + 16 * (\n - 8)]
    .endif
  .endr
  .if \wiped
    pxor xmm8, xmm8
    .set .Lwiped, 16
    .rept \wiped / 16 - 1
      movups xmmword ptr [\at + .Lwiped], xmm8
      .set .Lwiped, .Lwiped + 16
    .endr
  .endif
    movups xmm8, xmmword ptr [\at]
  .if \wiped
    mov qword ptr [\at], 0
    mov qword ptr [\at + 8], 0
  .endif
.endm

# Load or store exactly 1, 2, 4, 8 or 16 bytes.
#   in, out:  the low \bytes bytes of xmm\n; a load zeroes the others
#   clobbers: \spare
.macro sse2_load n, at, bytes, spare
  .if \bytes == 16
    movdqu xmm\n, xmmword ptr [\at]
  .elseif \bytes == 8
    movq xmm\n, qword ptr [\at]
  .elseif \bytes == 4
    movd xmm\n, dword ptr [\at]
  .elseif \bytes == 2
    movzx \spare, word ptr [\at]
    movd xmm\n, \spare
  .else
    movzx \spare, byte ptr [\at]
    movd xmm\n, \spare
  .endif
.endm

.macro sse2_store at, n, bytes, spare, low16, low8
  .if \bytes == 16
    movdqu xmmword ptr [\at], xmm\n
  .elseif \bytes == 8
    movq qword ptr [\at], xmm\n
  .elseif \bytes == 4
    movd dword ptr [\at], xmm\n
  .elseif \bytes == 2
    movd \spare, xmm\n
    mov word ptr [\at], \low16
  .else
    movd \spare, xmm\n
    mov byte ptr [\at], \low8
  .endif
.endm
