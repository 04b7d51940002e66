# Borrow ymm8-15, the only vector registers that the macros of this folder change. Their upper halves must be dead.
#
# No macro here changes a flag, or needs more than AVX and AVX2. Except in masked.s, each sends secrets only through
# instructions on Intel's data-operand-independent-timing list. A macro that the sse2 folder has too takes the same
# arguments, and has its contract there.

.macro avx2_keep at, count
  .irp n, 8, 9, 10, 11, 12, 13, 14, 15
    .if \n - 8 < \count
      vmovdqu xmmword ptr [\at + 16 * (\n - 8)], xmm\n
    .endif
  .endr
.endm

# It zeroes the upper halves, and any secret in them.
.macro avx2_give_back at, count, wiped
  .irp n, 9, 10, 11, 12, 13, 14, 15
    .if \n - 8 < \count
      vmovdqu xmm\n, xmmword ptr [\at + 16 * (\n - 8)]
    .endif
  .endr
  .if \wiped
    vpxor xmm8, xmm8, xmm8
    .set .Lwiped, 16
    .rept \wiped / 16 - 1
      vmovdqu xmmword ptr [\at + .Lwiped], xmm8
      .set .Lwiped, .Lwiped + 16
    .endr
  .endif
    vmovdqu xmm8, xmmword ptr [\at]
  .if \wiped
    mov qword ptr [\at], 0
    mov qword ptr [\at + 8], 0
  .endif
.endm

# Spare later SSE code the penalty of upper halves in use. An argument or a result can pass through ymm0-7 or zmm0-7
# without the function naming it, so that is done only where it changes no bit of them: on a CPU that has no zmm
# registers, and if those halves are zero already.
#   in:       the byte at no_zmm, which is 0 until the start-up routine has shown that there are none
#   out:      nothing
#   clobbers: ymm\a, ymm\b; \test, which must be rcx
.macro avx2_settle test=rcx, a=8, b=9
    movzx ecx, byte ptr [rip + no_zmm]
    jrcxz 2f
    vpor ymm\a, ymm0, ymm1
    vpor ymm\b, ymm2, ymm3
  .irp n, 4, 6
    vpor ymm\a, ymm\a, ymm\n
  .endr
  .irp n, 5, 7
    vpor ymm\b, ymm\b, ymm\n
  .endr
    vpor ymm\a, ymm\a, ymm\b
    vextracti128 xmm\a, ymm\a, 1
    vpshufd xmm\b, xmm\a, 0x4e
    vpor xmm\a, xmm\a, xmm\b
    vmovq \test, xmm\a
    jrcxz 1f
    jmp 2f
1:  vzeroupper
2:
.endm

# Load or store exactly 1, 2, 4, 8, 16 or 32 bytes.
#   in, out:  the low \bytes bytes of ymm\n; a load of up to 8 repeats them throughout
#   clobbers: nothing
.macro avx2_load n, at, bytes
  .if \bytes == 32
    vmovdqu ymm\n, ymmword ptr [\at]
  .elseif \bytes == 16
    vmovdqu xmm\n, xmmword ptr [\at]
  .elseif \bytes == 8
    vpbroadcastq ymm\n, qword ptr [\at]
  .elseif \bytes == 4
    vpbroadcastd ymm\n, dword ptr [\at]
  .elseif \bytes == 2
    vpbroadcastw ymm\n, word ptr [\at]
  .else
    vpbroadcastb ymm\n, byte ptr [\at]
  .endif
.endm

.macro avx2_store at, n, bytes
  .if \bytes == 32
    vmovdqu ymmword ptr [\at], ymm\n
  .elseif \bytes == 16
    vmovdqu xmmword ptr [\at], xmm\n
  .elseif \bytes == 8
    vmovq qword ptr [\at], xmm\n
  .elseif \bytes == 4
    vmovd dword ptr [\at], xmm\n
  .elseif \bytes == 2
    vpextrw word ptr [\at], xmm\n, 0
  .else
    vpextrb byte ptr [\at], xmm\n, 0
  .endif
.endm
