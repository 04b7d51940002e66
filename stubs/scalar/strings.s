# Pieces of the stand-ins for strlen, strchr, strcmp and their kin. Each handles one byte, which lies in a 64-bit
# register. \open is all ones until the string or the search has ended, and then zero. Every macro clobbers the flags,
# and sends secrets only through instructions on Intel's data-operand-independent-timing list.

# Give a byte that lies before the string a value that is neither a terminator nor wanted.
#   in:       \byte, from \address; \pointer, the string's address
#   out:      \byte; \inside, all ones unless it lies before
#   clobbers: nothing
.macro string_skip byte, inside, address, pointer
    lea \inside, [\address]
    cmp \inside, \pointer
    sbb \inside, \inside
    or \byte, \inside
    not \inside
.endm

# End the search at the first byte that is wanted.
#   in:       \byte; \wanted, a register or a number
#   out:      \open; \found, all ones once it has ended so
#   clobbers: \spare
.macro string_find byte, wanted, open, found, spare
    mov \spare, \byte
    xor \spare, \wanted
    cmp \spare, 1
    sbb \spare, \spare
    and \spare, \open
    or \found, \spare
    xor \open, \spare
.endm

# End the string at its terminator.
#   in:       \byte
#   out:      \open
#   clobbers: \byte
.macro string_end byte, open
    neg \byte
    sbb \byte, \byte
    and \open, \byte
.endm

# End the string once it has as many bytes as may be looked at.
#   in:       \passed, the bytes so far; \most
#   out:      \open
#   clobbers: \spare
.macro string_limit passed, most, open, spare
    cmp \passed, \most
    sbb \spare, \spare
    and \open, \spare
.endm

# Keep the first difference between two strings.
#   in:       the bytes \left and \right; \open
#   out:      \difference, which changes only while it is zero
#   clobbers: \spare
.macro string_compare left, right, open, difference, spare
    mov \spare, \left
    sub \spare, \right
    and \spare, \open
    test \difference, \difference
    cmovz \difference, \spare
.endm

# Shorten a stretch so that it stays in the page where it starts. Its operands are public.
#   in:       \size; \address, its start
#   out:      \size
#   clobbers: \spare
.macro string_within_page size, address, spare
    lea \spare, [\address]
    or \spare, -4096
    neg \spare
    cmp \spare, \size
    cmovb \size, \spare
.endm
