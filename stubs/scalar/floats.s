# Around floating-point arithmetic that a decoy runs too: on a decoy path it traps on nothing, and raises no flag that
# lasts. The choice is made in SSE registers, since the arithmetic may read or set the condition flags.

# Load MXCSR with the dword at \at, and with those bits of the one after it that \select leaves.
.macro load_float_state select, at, real, spill
    movups [\spill], xmm0
    movups [\spill + 16], xmm1
    movd xmm0, dword ptr [\real]
    movd xmm1, dword ptr [\at + 4]
    \select xmm0, xmm1
    movd xmm1, dword ptr [\at]
    por xmm0, xmm1
    movd dword ptr [\at + 4], xmm0
    ldmxcsr [\at + 4]
    movups xmm0, [\spill]
    movups xmm1, [\spill + 16]
.endm

#   in:       the predicate at \real, all ones or zero
#   out:      MXCSR as it was, in the dword at \at; every exception masked, on a decoy path
#   clobbers: the dword after that, and 32 bytes at \spill
.macro mask_float_traps at, real, spill
    stmxcsr [\at]
    mov dword ptr [\at + 4], 0x1f80
    load_float_state pandn, \at, \real, \spill
.endm

#   in:       \at and \real, as above
#   out:      MXCSR as it was then, with the flags that the real path has raised since
#   clobbers: as above
.macro restore_float_state at, real, spill
    stmxcsr [\at + 4]
    load_float_state pand, \at, \real, \spill
.endm
