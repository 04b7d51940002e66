# The in-place store, as in sse2/blend.s. A group is 128 bytes. No store has a mask.

.macro avx2_blend_begin value, unit, k, spare, real
    avx2_load 8, \value, \unit
  .ifnb \real
    vpbroadcastd ymm14, dword ptr [\real]
    vpandn ymm14, ymm14, ymmword ptr [\k + 192]
    vpor ymm12, ymm12, ymm14
  .endif
.endm

.macro avx2_blend_piece at, offset, bytes, k
    vpcmpeqb ymm14, ymm9, ymmword ptr [\k + \offset]
    avx2_load 15, \at+\offset, \bytes
    vpblendvb ymm15, ymm15, ymm8, ymm14
    avx2_store \at+\offset, 15, \bytes
.endm

.macro avx2_blend at, bytes, k, spare, low16, low8
    vpcmpeqd ymm9, ymm12, ymmword ptr [\k + 160]
    vpaddd ymm12, ymm12, ymmword ptr [\k + 192]
    vpandn ymm9, ymm9, ymmword ptr [\k + 192]
    vpor ymm9, ymm9, ymm13
  .irp offset, 0, 32, 64, 96
    .if \bytes >= \offset + 32
      avx2_blend_piece \at, \offset, 32, \k
    .endif
  .endr
  .irp piece, 16, 8, 4, 2, 1
    .if \bytes & \piece
      avx2_blend_piece \at, (\bytes&(-2*\piece)), \piece, \k
    .endif
  .endr
.endm
