# Turn machine words into a vector of table indices, one dword lane for each piece to be fetched.
#
# Vector and mask registers are passed by number. No macro in this folder changes a flag, and each sends secrets
# only through instructions on Intel's data-operand-independent-timing list.

# Append four more slots.
#   in:       xmm\more; \quarter, 1 to 3
#   out:      zmm\words
#   clobbers: nothing
.macro enter_quarter words, quarter, more
    vinserti32x4 zmm\words, zmm\words, xmm\more, \quarter
.endm

# Give each lane the slot that it draws on.
#   in:       zmm\words; \slots, the address of 16 slot numbers
#   out:      zmm\words
#   clobbers: zmm\spare
.macro spread_words words, slots, spare
    vmovdqa32 zmm\spare, zmmword ptr [\slots]
    vpermd zmm\words, zmm\spare, zmm\words
.endm

# Apply \operation to every lane, with 16 constants or with one.
#   in:       zmm\lanes; \constants, their address
#   out:      zmm\lanes
#   clobbers: nothing
.macro each_lane operation, lanes, constants
    \operation zmm\lanes, zmm\lanes, zmmword ptr [\constants]
.endm

.macro all_lanes operation, lanes, constant
    \operation zmm\lanes, zmm\lanes, dword ptr [\constant]{1to16}
.endm

# Split the index of an element of 1 or 2 bytes into the dword that holds it and its place there.
#   in:       zmm\entry; \log, the log2 of the element's size
#   out:      zmm\index, the dword; zmm\shift, the bits below the element
#   clobbers: nothing
.macro locate_narrow index, shift, entry, log
    vpslld zmm\shift, zmm\entry, 30 + \log
    vpsrld zmm\shift, zmm\shift, 27
    vpsrld zmm\index, zmm\entry, 2 - \log
.endm

# Round a table's start down to a line, so that no load of a sweep crosses a page.
#   in:       \base, a register that holds the start; zmm\offsets, in bytes from it
#   out:      \base and zmm\offsets, now from the line
#   clobbers: zmm\spare, \scratch; \sixty_three is the address of that qword
.macro align_to_line base, offsets, spare, scratch, sixty_three
    vpbroadcastq zmm\spare, \base
    vpandq zmm\spare, zmm\spare, qword ptr [\sixty_three]{1to8}
    vmovq \scratch, xmm\spare
    vpshufd zmm\spare, zmm\spare, 0
    vpaddd zmm\offsets, zmm\offsets, zmm\spare
    not \scratch
    lea \base, [\base + \scratch + 1]
.endm

# Go to \spanning unless \bytes bytes, at most a page's worth, lie within one page.
#   in:       \base, a register that holds their start, which is public
#   out:      nothing
#   clobbers: rcx
.macro unless_within_page base, bytes, spanning
    lea ecx, [8 * \base]
    lea ecx, [rcx + rcx]
    movzx ecx, cx                       # 16 times the offset in the page
    lea ecx, [rcx + 16 * (\bytes - 1)]
    bswap ecx
    movzx ecx, cx                       # zero <=> the last byte is in the same page
    jrcxz 1f
    jmp \spanning
1:
.endm

# On a decoy path, put every index outside the table, so that a masked sweep reads no line.
#   in:       zmm\lanes; \real, the address of the predicate
#   out:      zmm\lanes
#   clobbers: nothing
.macro miss_unless_real lanes, real
    vpternlogd zmm\lanes, zmm\lanes, dword ptr [\real]{1to16}, 0xf5
.endm
