# Pieces of the stand-ins for memcpy, memmove, memset and memcmp. Each handles one word, or the last bytes, at public
# addresses. Registers are passed by name, and \size is `qword`, `dword`, `word` or `byte`, with \part the name of
# that much of \word. Every macro clobbers the flags, and sends secrets only through instructions on Intel's
# data-operand-independent-timing list.

# Raise SIGILL on the real path unless a register is zero.
#   in:       \bad; \predicate, an address, or nothing outside a region
#   out:      nothing
#   clobbers: nothing
.macro block_trap bad, predicate
  .ifb \predicate
    test \bad, \bad
  .else
    test qword ptr [\predicate], \bad
  .endif
    jz 8f
    ud2
8:
.endm

# Whether a block leaves its window. An empty one never does.
#   in:       \pointer and \length, the block; \start and the number \bytes, the window
#   out:      \bad, not zero if it does
#   clobbers: \spare
.macro block_outside bad, pointer, length, start, bytes, spare
    mov \bad, \pointer
    sub \bad, \start
    mov \spare, \bytes
    sub \spare, \bad            # CF <=> it starts outside
    sbb \bad, \bad
    cmp \spare, \length         # CF <=> it ends outside
    sbb \spare, \spare
    or \bad, \spare
    and \bad, \length
.endm

# Record one end of a block, for block_below.
#   in:       \offset, in bytes from the window's start
#   out:      two qwords at \edge: the offset of the word that it falls in, and the mask of that word's bytes before it
#   clobbers: \offset, \spare
.macro block_edge edge, offset, spare
    mov \spare, \offset
    and \spare, -8
    mov [\edge], \spare
    shl \offset, 3
    mov \spare, 0
    bts \spare, \offset
    sub \spare, 1
    mov [\edge+8], \spare
.endm

# The bytes of one word that lie before an edge.
#   in:       \edge; \at, the word's offset, a number or a register; \zero and \ones, the addresses of such qwords
#   out:      \mask
#   clobbers: nothing
.macro block_below mask, edge, at, zero, ones
    mov \mask, [\edge+8]
    cmp qword ptr [\edge], \at
    cmova \mask, qword ptr [\ones]
    cmovb \mask, qword ptr [\zero]
.endm

# One word of one round of a barrel shift: take the word \distance bytes on, if that bit of \amount is set.
#   in:       \address; \amount; \distance, a power of two
#   out:      memory
#   clobbers: \word
.macro block_shift address, amount, distance, word
    mov \word, [\address]
    test \amount, \distance
    cmovnz \word, qword ptr [\address+\distance]
    mov [\address], \word
.endm

# Store the bytes that a mask selects, and write the others back.
#   in:       \address; \word, the new bytes; \mask
#   out:      memory
#   clobbers: \word
.macro block_blend address, size, word, part, mask
    xor \part, \size ptr [\address]
    and \word, \mask
    xor \size ptr [\address], \part
.endm

# Keep the first pair of words that differ.
#   in:       \word, the left bytes, extended with zeros; \address, that of the right ones; \mask, or nothing for all
#   out:      \left, and \difference, its xor with the right word; both change only while \difference is zero
#   clobbers: \word
.macro block_compare address, size, word, part, left, difference, mask
    test \difference, \difference
    cmovz \left, \word
    xor \part, \size ptr [\address]
  .ifnb \mask
    and \word, \mask
  .endif
    test \difference, \difference
    cmovz \difference, \word
.endm

# The result of memcmp.
#   in:       \left and \difference, from block_compare
#   out:      \left: the first byte that differs minus its partner, or zero
#   clobbers: \difference, \spare, \other
.macro block_verdict left, difference, spare, other
  .irp bits, 32, 16, 8
    mov \spare, \left
    shr \spare, \bits
    mov \other, \difference
    shl \other, 64 - \bits      # ZF <=> the low bits agree
    cmovz \left, \spare
    mov \spare, \difference
    shr \spare, \bits
    test \other, \other
    cmovz \difference, \spare
  .endr
    xor \difference, \left
    and \left, 255
    and \difference, 255
    sub \left, \difference
.endm

# Keep the flags that a condition can test. Unlike the other macros here, it does not change them.
#   in:       the flags
#   out:      five bytes at \slot
#   clobbers: nothing
.macro block_keep_flags slot
    sets byte ptr [\slot]
    setp byte ptr [\slot+1]
    setnz byte ptr [\slot+2]
    setc byte ptr [\slot+3]
    seto byte ptr [\slot+4]
.endm

# Bring them back, as arithmetic left them: a zero result is not negative, and has even parity.
#   in:       \slot, from block_keep_flags
#   out:      the flags; a qword of zeros at \slot
#   clobbers: the byte registers \result and \spare
.macro block_restore_flags slot, result, spare
    mov \result, [\slot]
    mov \spare, \result
    shl \result, 7
    xor \spare, [\slot+1]
    and \spare, [\slot+2]       # the bit that puts the parity right
    add \spare, \spare
    or \result, \spare
    or \result, [\slot+2]       # sign << 7 | that bit << 1 | not zero
    mov \spare, [\slot+3]
    add \spare, \spare
    or \spare, [\slot+3]
    xor \spare, [\slot+4]
    shl \spare, 6               # carry << 7 | (carry ^ overflow) << 6
    test \result, \result
    rol \spare, 1               # it sets only those two
    mov qword ptr [\slot], 0
.endm
