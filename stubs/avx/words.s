# Move words between general and vector registers, for the avx2 and avx512 targets alike.
#
# Vector registers are passed by number. No macro here changes a flag, and each sends secrets only through instructions
# on Intel's data-operand-independent-timing list.

# Put a word into a slot of an xmm register.
#   in:       \word, a register or memory operand of \bytes bytes; \slot, in dwords
#   out:      xmm\words; slot 0 clears all other lanes, so it must come first
#   clobbers: nothing
.macro enter_word words, slot, bytes, word
  .if \slot == 0 && \bytes == 8
    vmovq xmm\words, \word
  .elseif \slot == 0 && \bytes == 4
    vmovd xmm\words, \word
  .else
    .if \slot == 0 && \words < 16
      vpxor xmm\words, xmm\words, xmm\words
    .elseif \slot == 0
      vpxord xmm\words, xmm\words, xmm\words
    .endif
    .if \bytes == 8
      vpinsrq xmm\words, xmm\words, \word, \slot / 2
    .elseif \bytes == 4
      vpinsrd xmm\words, xmm\words, \word, \slot
    .elseif \bytes == 2
      vpinsrw xmm\words, xmm\words, \word, \slot * 2
    .else
      vpinsrb xmm\words, xmm\words, \word, \slot * 4
    .endif
  .endif
.endm

# Copy an element of 1, 2, 4 or 8 bytes to a general register, zero-extended.
#   in:       zmm\results; \offset, in bytes, a multiple of \bytes
#   out:      \out, named at 32 bits unless \bytes is 8
#   clobbers: zmm\spare, if \offset is 16 or more, which takes AVX-512
.macro take_scalar out, results, offset, bytes, spare
  .if \offset >= 16
    valignd zmm\spare, zmm\results, zmm\results, \offset / 4
    take_scalar \out, \spare, (\offset%4), \bytes, 0
  .elseif \bytes == 1
    vpextrb \out, xmm\results, \offset
  .elseif \bytes == 2
    vpextrw \out, xmm\results, \offset / 2
  .elseif \bytes == 4 && \offset == 0
    vmovd \out, xmm\results
  .elseif \bytes == 4
    vpextrd \out, xmm\results, \offset / 4
  .elseif \offset == 0
    vmovq \out, xmm\results
  .else
    vpextrq \out, xmm\results, 1
  .endif
.endm
