# Keep flags in four bytes of memory. `pushf`, `lahf` and their inverses are not on Intel's data-operand-independent-
# timing list, so each flag is set into a byte of its own and made again by arithmetic. Parity is not kept.
#
# \carry, \overflow, \zero and \sign are 1 for the flags that matter. No result is both zero and negative, so a sign
# that a bit scan left beside its zero flag must not be brought back with it.

#   in:       the flags
#   out:      the dword at \at
#   clobbers: nothing
.macro save_flags at, carry, overflow, zero, sign
    mov dword ptr [\at], 0
  .if \carry
    setc byte ptr [\at]
  .endif
  .if \overflow
    seto byte ptr [\at + 1]
  .endif
  .if \zero
    setnz byte ptr [\at + 2]
  .endif
  .if \sign
    sets byte ptr [\at + 3]
  .endif
.endm

#   in:       the dword at \at
#   out:      the flags
#   clobbers: \spare, whose low byte is \low; the byte at \at + 4
.macro restore_flags at, carry, overflow, zero, sign, spare, low
  .if \carry | \overflow
    # Rotated left, a byte gives its top bit as CF and the XOR of its top two as OF, and leaves ZF and SF alone.
    movzx \spare, byte ptr [\at]
    imul \spare, \spare, 3
    xor \low, byte ptr [\at + 1]
    shl \spare, 6
    mov byte ptr [\at + 4], \low
  .endif
  .if \sign
    movzx \spare, byte ptr [\at + 3]
    shl \spare, 7
    or \low, byte ptr [\at + 2]
  .elseif \zero
    cmp byte ptr [\at + 2], 0
  .endif
  .if \carry | \overflow
    rol byte ptr [\at + 4], 1
  .endif
.endm

# A conditional move that changes no flag.
#   in:       \value, a register; the qword at \new; the predicate at \real, all ones or zero
#   out:      \value, replaced by the new one on the real path
#   clobbers: 32 bytes at \spill
.macro choose_quietly value, new, real, spill
    movups [\spill], xmm0
    movups [\spill + 16], xmm1
    movq xmm0, qword ptr [\new]
    movq xmm1, \value
    pxor xmm0, xmm1
    movq xmm1, qword ptr [\real]
    pand xmm0, xmm1
    movq xmm1, \value
    pxor xmm0, xmm1
    movq \value, xmm0
    movups xmm0, [\spill]
    movups xmm1, [\spill + 16]
.endm
