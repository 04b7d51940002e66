# Pieces of the stand-ins for floor, rint, lround and their kin. A float or a double lies in a general register, with
# its sign at bit \top, \digits bits of mantissa, and an exponent that is \bias for one. Magnitudes are then ordered as
# integers are, and a carry out of the mantissa is the right change to the exponent. Every macro clobbers the flags.

#   in:       \value
#   out:      \value, its magnitude; \sign, the bit that it lost
#   clobbers: nothing
.macro round_take_sign value, sign, top
    mov \sign, \value
    btr \value, \top
    xor \sign, \value
.endm

# Make zero of a denormal number if MXCSR says so, as roundsd does.
#   in:       \value, a magnitude; \control, MXCSR
#   out:      \value
#   clobbers: \spare
.macro round_flush value, control, digits, spare
    mov \spare, \control
    and \spare, 0x40
    shl \spare, \digits - 6     # the least normal number, or zero
    cmp \value, \spare
    mov \spare, 0
    cmovb \value, \spare
.endm

# Cut a magnitude at its binary point. A large one, an infinity and a NaN have no fraction.
#   in:       \value
#   out:      \value, the whole part; \fraction, the rest; \unit, what to add for the next whole number;
#             \limit, the largest fraction that is less than a half
#   clobbers: \spare
.macro round_split value, fraction, unit, limit, digits, bias, spare
    mov \spare, \value
    shr \spare, \digits
    mov \unit, 0
    mov \fraction, \bias + \digits
    sub \fraction, \spare
    cmovb \fraction, \unit      # how many bits follow the point
    bts \unit, \fraction
    lea \fraction, [\unit - 1]
    mov \limit, \fraction
    shr \limit, 1
    mov \spare, \bias << \digits
    cmp \value, \spare          # CF <=> it is less than one, and all of it is the fraction
    cmovb \unit, \spare
    cmovb \fraction, \value
    mov \spare, ((\bias - 1) << \digits) - 1
    cmovb \limit, \spare
    and \fraction, \value
    xor \value, \fraction
.endm

# Let an even number keep a half too.
#   in:       \limit, \value and \unit, from round_split
#   out:      \limit
#   clobbers: \spare
.macro round_ties_to_even limit, value, unit, spare
    mov \spare, \value
    and \spare, \unit
    cmp \spare, 1
    adc \limit, 0
.endm

#   in:       what round_take_sign and round_split made; \mode: 0 by \limit, 1 down, 2 up, or 3 towards zero
#   out:      \value, rounded and with its sign
#   clobbers: \limit, \spare
.macro round_join value, sign, fraction, unit, limit, mode, top, spare
    mov \spare, \sign
    shr \spare, \top
    add \spare, \mode
    xor \spare, 2               # zero <=> the mode leads away from zero
    neg \spare
    sbb \spare, \spare
    test \mode, \mode
    cmovnz \limit, \spare
    cmp \limit, \fraction
    sbb \spare, \spare
    and \spare, \unit
    add \value, \spare
    or \value, \sign
.endm

# Raise the inexact exception unless a fraction is zero.
#   in:       \fraction, whose low half is \low
#   out:      MXCSR
#   clobbers: \fraction, xmm0
.macro round_inexact fraction, low
    neg \fraction
    sbb \low, \low
    and \low, 0x3f000000        # a half
    movd xmm0, \low
    cvttss2si \low, xmm0
.endm
