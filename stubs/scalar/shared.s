# Stores to bytes that another thread or a signal handler may be using.
#
# Each is a compare-and-swap, so bytes that are only written back keep what others store there meanwhile. An `xor` of
# the difference would do that too, but two threads that set the same flag at once would then clear it. Only a real
# store is tried again, and only if its own bytes changed: a busy neighbour neither delays it nor shows in the trace.

.macro swap_if at, size, old, wide, part, new, real
  .ifc \old, \wide
    mov \wide, \size ptr [\at]
  .else
    movzx \wide, \size ptr [\at]
  .endif
.Lagain\@:
    mov rcx, rax
    test \real, \real
    cmovnz rcx, qword ptr [\new]
    lock cmpxchg \size ptr [\at], \part
    mov ecx, 0
    cmovnz rcx, \real
    jrcxz .Lswapped\@
    jmp .Lagain\@
.Lswapped\@:
.endm

# Store 1, 2, 4 or 8 bytes, or leave them as they are. Unaligned ones go singly, since a locked access across two lines
# is slow, and fatal under some kernels.
#   in:       \at, an address; \new, that of the value, with 8 readable bytes after it; \real, a register that is not
#             zero if the store is to be made. None of them uses rax or rcx.
#   out:      memory
#   clobbers: rax, rcx, the flags
.macro store_shared_if at, bytes, new, real
  .if \bytes > 1
    lea rcx, [\at]
    test cl, \bytes - 1
    jz .Laligned\@
  .endif
  .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    .if \n < \bytes
      swap_if \at+\n, byte, al, eax, cl, \new+\n, \real
    .endif
  .endr
  .if \bytes > 1
    jmp .Lstored\@
.Laligned\@:
    .if \bytes == 2
      swap_if \at, word, ax, eax, cx, \new, \real
    .elseif \bytes == 4
      swap_if \at, dword, eax, eax, ecx, \new, \real
    .else
      swap_if \at, qword, rax, rax, rcx, \new, \real
    .endif
.Lstored\@:
  .endif
.endm

# As block_blend, for a stand-in whose destination others may be using.
#   in:       \address; \word, the new bytes; \mask. None of them uses rax or rcx.
#   out:      memory
#   clobbers: \word, the flags, 32 bytes at \spill
.macro block_swap address, bytes, word, mask, spill
    mov [\spill], \word
    mov [\spill + 8], \mask
    mov [\spill + 16], rax
    mov [\spill + 24], rcx
  .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    .if \n < \bytes
      movzx \word, byte ptr [\spill + 8 + \n]
      swap_if \address+\n, byte, al, eax, cl, \spill+\n, \word
    .endif
  .endr
    mov rax, [\spill + 16]
    mov rcx, [\spill + 24]
.endm

# Keep every status flag as it is. A floating-point comparison leaves sets of them that no arithmetic can make again.
#   in:       the flags
#   out:      the word at \slot
#   clobbers: rax
.macro stash_flags slot
    mov eax, 0
    seto al
    lahf
    mov [\slot], ax
.endm

#   in:       \slot, from stash_flags
#   out:      the flags; a qword of zeros at \slot
#   clobbers: rax
.macro unstash_flags slot
    movzx eax, word ptr [\slot]
    mov qword ptr [\slot], 0
    add al, 127                 # OF <=> it was set
    sahf
.endm
