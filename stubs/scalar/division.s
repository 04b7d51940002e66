# Unsigned division in a fixed number of steps. Registers are passed by their 64-bit names, and all differ from rax
# and rdx. Every macro clobbers the flags, and sends secrets only through instructions on Intel's
# data-operand-independent-timing list. W is 2^64. docs/internals/passes.md has the error bounds.

# Raise SIGFPE if condition \bad holds on the real path.
#   in:       the flags; \predicate, an address, or nothing outside a region
#   out:      nothing
#   clobbers: \spare
.macro divide_check bad, spare, predicate
  .ifb \predicate
    jn\bad 8f
  .else
    mov \spare, 0
    cmov\bad \spare, qword ptr [\predicate]
    test \spare, \spare
    jz 8f
  .endif
    mov eax, 0
    mov edx, 0
    div eax
    ud2
8:
.endm

# Negate a number if a mask says so.
#   in:       \value; \sign, 0 or -1
#   out:      \value
#   clobbers: nothing
.macro divide_sign value, sign
    xor \value, \sign
    sub \value, \sign
.endm

# The power of two that moves a number's highest bit to bit 63.
#   in:       0 < \d < 2^\bits
#   out:      \scale
#   clobbers: rax, rdx
.macro divide_scale scale, d, bits
    mov rax, \d
    mov edx, 63
  .irp step, 32, 16, 8, 4, 2, 1
    .if \step < \bits
      mov \scale, rax
      shr \scale, \step
      cmovnz rax, \scale
      lea \scale, [rdx-\step]
      cmovnz rdx, \scale
    .endif
  .endr
    mov \scale, 0
    bts \scale, rdx
.endm

# A reciprocal from below, by Newton's method. A step takes the error e = 1 - d*z/W to less than e^2 + d/W.
#   in:       0 < \d < 2^\bits
#   out:      \z, with e < 2^-(2^\steps) + 2d/W
#   clobbers: rax, rdx
.macro divide_newton z, d, bits, steps
    divide_scale \z, \d, \bits
    neg \d
  .rept \steps
    mov rax, \z
    imul rax, \d
    mul \z
    add \z, rdx
  .endr
    neg \d
.endm

# The reciprocal of a public number.
#   in:       \d, public and not zero
#   out:      rax = (W - 1) / d
#   clobbers: rdx
.macro divide_reciprocal d
    mov rax, -1
    mov edx, 0
    div \d
.endm

# Divide with a reciprocal whose estimate of the quotient is at most \corrections too small. With none, it must be
# (W - 1) / d with (n + 1) * d <= W, which makes the estimate from n + 1 exact.
#   in:       rax, the reciprocal; \n; \d
#   out:      rax, the quotient; rdx, the remainder
#   clobbers: \n
.macro divide_multiply n, d, corrections
  .if \corrections
    mul \n
  .else
    lea rdx, [\n+1]
    mul rdx
  .endif
    mov rax, rdx
    imul rdx, \d
    sub \n, rdx
    mov rdx, \n
  .rept \corrections
    sub \n, \d
    cmovae rdx, \n
    sbb rax, -1
    mov \n, rdx
  .endr
.endm

# Divide two words by a public one, with the reciprocal of Moeller and Granlund.
#   in:       \high < \d; \low; \d, public and not zero
#   out:      rax, the quotient; rdx, the remainder
#   clobbers: \high, \low, \z, \wide, \rest
.macro divide_wide_public high, low, d, z, wide, rest
    divide_scale \z, \d, 64
    mov \wide, \d
    imul \wide, \z
    imul \high, \z
    mov rax, \low
    mul \z
    add \high, rdx
    mov \rest, rax              # high:rest over wide has the same quotient, and wide >= W/2
    mov rdx, \wide
    not rdx
    mov rax, -1
    div \wide                   # (W^2 - 1) / wide - W
    mul \high
    add rax, \rest
    adc \high, rdx
    add \high, 1                # within one of the quotient; rax is the fraction
    mov rdx, \high
    imul rdx, \wide
    sub \rest, rdx
    lea rdx, [\rest+\wide]
    cmp rax, \rest              # CF <=> one too large
    cmovb \rest, rdx
    sbb \high, 0
    cmp \rest, \wide            # !CF <=> one too small
    sbb \high, -1
    mov rax, \high
    imul \high, \d
    mov rdx, \low
    sub rdx, \high
.endm

# Divide two words by a secret one, a bit at a time.
#   in:       \high < \d; \low
#   out:      rax, the quotient; rdx, the remainder
#   clobbers: \high, \low, \count
.macro divide_wide_secret high, low, d, count
    mov \count, 16
7:
  .rept 4
    mov eax, 0
    add \low, \low
    adc \high, \high
    adc eax, 0                  # eax:high is the remainder so far
    mov rdx, \high
    sub rdx, \d
    sbb eax, 0                  # CF <=> it is below d
    cmovae \high, rdx
    sbb \low, -1
  .endr
    sub \count, 1
    jnz 7b
    mov rax, \low
    mov rdx, \high
.endm
