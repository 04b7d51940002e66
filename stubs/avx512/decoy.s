# A load that a decoy path makes at the same address, though the bytes may not be readable.

# An empty mask suppresses the fault. A broadcast names no byte beyond the operand's own.
#   in:       \from, an address; \bytes, a power of two up to 64; the predicate at \real, all ones or zero
#   out:      the operand at \to, or zeros on a decoy path; at least 8 bytes are written
#   clobbers: zmm\value, k\kl
.macro load_if_real from, to, bytes, real, value, kl
    kmovq k\kl, qword ptr [\real]
  .if \bytes == 1
    vpbroadcastb xmm\value {k\kl}{z}, byte ptr [\from]
  .elseif \bytes == 2
    vpbroadcastw xmm\value {k\kl}{z}, word ptr [\from]
  .elseif \bytes == 4
    vpbroadcastd xmm\value {k\kl}{z}, dword ptr [\from]
  .elseif \bytes == 8
    vpbroadcastq xmm\value {k\kl}{z}, qword ptr [\from]
  .endif
  .if \bytes <= 8
    vmovq qword ptr [\to], xmm\value
  .elseif \bytes == 16
    vmovdqu64 xmm\value {k\kl}{z}, xmmword ptr [\from]
    vmovdqu64 xmmword ptr [\to], xmm\value
  .elseif \bytes == 32
    vmovdqu64 ymm\value {k\kl}{z}, ymmword ptr [\from]
    vmovdqu64 ymmword ptr [\to], ymm\value
  .else
    vmovdqu64 zmm\value {k\kl}{z}, zmmword ptr [\from]
    vmovdqu64 zmmword ptr [\to], zmm\value
  .endif
.endm
