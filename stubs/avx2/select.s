# Fetch one element by reading a whole table and masking off the rest, as sse2/select.s does. A group is 128 bytes.

.macro avx2_aim k
    vpand xmm13, xmm12, xmmword ptr [\k + 128]
    vpbroadcastb ymm13, xmm13
    vpsrld xmm12, xmm12, 7
    vpbroadcastd ymm12, xmm12
.endm

.macro avx2_select_begin bytes, k
  .irp n, 8, 9, 10, 11
    .if \bytes > 32 * (\n - 8)
      vpcmpeqb ymm\n, ymm13, ymmword ptr [\k + 32 * (\n - 8)]
    .endif
  .endr
    vpxor xmm13, xmm13, xmm13
.endm

# Load the last 1 to 31 bytes of a table, and none beyond.
#   out:      ymm14
#   clobbers: ymm15
.macro avx2_load_rest at, bytes
    vpxor xmm14, xmm14, xmm14
  .if \bytes & 8
    vpinsrq xmm14, xmm14, qword ptr [\at + (\bytes & 16)], 0
  .endif
  .if \bytes & 4
    vpinsrd xmm14, xmm14, dword ptr [\at + (\bytes & 24)], (\bytes & 8) / 4
  .endif
  .if \bytes & 2
    vpinsrw xmm14, xmm14, word ptr [\at + (\bytes & 28)], (\bytes & 12) / 2
  .endif
  .if \bytes & 1
    vpinsrb xmm14, xmm14, byte ptr [\at + (\bytes & 30)], \bytes & 14
  .endif
  .if \bytes & 16
    vmovdqu xmm15, xmmword ptr [\at]
    vinserti128 ymm14, ymm15, xmm14, 1
  .endif
.endm

.macro avx2_select at, bytes, alone, k, spare
  .irp n, 11, 10, 9, 8
    .if (\bytes - 1) / 32 == \n - 8
      .if \bytes % 32
        avx2_load_rest \at+32*(\n-8), (\bytes%32)
        vpand ymm14, ymm14, ymm\n
      .else
        vpand ymm14, ymm\n, ymmword ptr [\at + 32 * (\n - 8)]
      .endif
    .elseif \bytes > 32 * (\n - 8)
      vpand ymm15, ymm\n, ymmword ptr [\at + 32 * (\n - 8)]
      vpor ymm14, ymm14, ymm15
    .endif
  .endr
  .if \alone == 0
    vpcmpeqd ymm15, ymm12, ymmword ptr [\k + 160]
    vpaddd ymm12, ymm12, ymmword ptr [\k + 192]
    vpand ymm14, ymm14, ymm15
  .endif
    vpor ymm13, ymm13, ymm14
.endm

.macro avx2_select_end unit
    vextracti128 xmm14, ymm13, 1
    vpor xmm13, xmm13, xmm14
  .if \unit <= 8
    vpshufd xmm14, xmm13, 0x4e
    vpor xmm13, xmm13, xmm14
  .endif
  .if \unit == 1
    vpxor xmm14, xmm14, xmm14
    vpsadbw xmm13, xmm13, xmm14
  .elseif \unit <= 4
    vpshufd xmm14, xmm13, 0xb1
    vpor xmm13, xmm13, xmm14
  .endif
  .if \unit == 2
    vpshuflw xmm14, xmm13, 0xb1
    vpor xmm13, xmm13, xmm14
  .endif
.endm

.macro avx2_decode to, terms, bits
    vpbroadcastd ymm8, xmm13
    vpand ymm8, ymm8, ymmword ptr [\terms]
    vpcmpeqd ymm8, ymm8, ymmword ptr [\terms]
    vpand ymm8, ymm8, ymmword ptr [\terms + 32]
  .if \bits > 4
    vextracti128 xmm9, ymm8, 1
    vpxor xmm8, xmm8, xmm9
  .endif
    vpxor xmm8, xmm8, xmmword ptr [\terms + 64]
    vpshufd xmm10, xmm8, 0x4e
    vpxor xmm8, xmm8, xmm10
    vpshufd xmm10, xmm8, 0xb1
    vpxor xmm8, xmm8, xmm10
    vmovd dword ptr [\to], xmm8
.endm
