# Stores to bytes that another thread or a signal handler may be using.
#
# Each is a compare-and-swap, so bytes that are only written back keep what others store there meanwhile. An `xor` of
# the difference would do that too, but two threads, or a function and a handler, that set the same flag at once would
# then clear it. Only a real store is tried again, and only if its own bytes changed: a busy neighbour neither delays it
# nor shows the secret in the trace.
#
# No signal can split an instruction, so the `lock` is left out where no other thread or process can be at work.
#
# \op is `mov` for a store, and `add`, `and`, `or` or `xor` for an update, which is then as atomic as the original.

# Go to \label unless this is the only thread, and no other process can see the bytes.
#   in:       the qword \flag, as `note_sharing` leaves it: `single_threaded` for bytes that are known to be private,
#             `unshared` for any, and `unobserved` if there must be no signal handler either
#   out:      nothing
#   clobbers: rcx, the flags
.macro unless_alone label, flag=unshared
    mov rcx, qword ptr [rip + \flag]
    test rcx, rcx
    jz \label
    cmp byte ptr [rcx], 0
    je \label
.endm

.macro swap_wanted new, real, op
    mov rcx, rax
    \op rcx, qword ptr [\new]
    test \real, \real
    cmovz rcx, rax
.endm

.macro swap_if at, size, old, wide, part, new, real, op, may_be_alone
  .ifc \old, \wide
    mov \wide, \size ptr [\at]
  .else
    movzx \wide, \size ptr [\at]
  .endif
.Lagain\@:
  .if \may_be_alone
    unless_alone .Llocked\@
    swap_wanted \new, \real, \op
    cmpxchg \size ptr [\at], \part
    jmp .Ltried\@
  .endif
.Llocked\@:
    swap_wanted \new, \real, \op
    lock cmpxchg \size ptr [\at], \part
.Ltried\@:
    mov ecx, 0
    cmovnz rcx, \real
    jrcxz .Lswapped\@
    jmp .Lagain\@
.Lswapped\@:
.endm

# Store or update 1, 2, 4 or 8 bytes, or leave them as they are. Under a lock, unaligned ones go singly, since a locked
# access across two lines is slow, and fatal under some kernels.
#   in:       \at, an address; \new, that of the value, with 8 readable bytes after it; \real, a register that is not
#             zero if the store is to be made. None of them uses rax or rcx.
#   out:      memory
#   clobbers: rax, rcx, the flags; for an update, the qword at \new + 8, which needs 8 readable bytes after it
.macro store_shared_if at, bytes, new, real, op=mov
  .if \bytes == 1
    swap_if \at, byte, al, eax, cl, \new, \real, \op, 1
  .elseif \bytes == 2
    swap_wide_if \at, 2, word, ax, eax, cx, \new, \real, \op
  .elseif \bytes == 4
    swap_wide_if \at, 4, dword, eax, eax, ecx, \new, \real, \op
  .else
    swap_wide_if \at, 8, qword, rax, rax, rcx, \new, \real, \op
  .endif
.endm

.macro swap_wide_if at, bytes, size, old, wide, part, new, real, op
    lea rcx, [\at]
    test cl, \bytes - 1
    jz .Lwhole\@
    unless_alone .Lsingly\@
.Lwhole\@:
    swap_if \at, \size, \old, \wide, \part, \new, \real, \op, 1
    jmp .Lstored\@
.Lsingly\@:
  .ifc \op, mov
    swap_bytes_if \at, \bytes, \new, \real
  .else
    mov \part, \size ptr [\at]
    \op \part, \size ptr [\new]
    mov \size ptr [\new + 8], \part
    swap_bytes_if \at, \bytes, \new+8, \real
  .endif
.Lstored\@:
.endm

.macro swap_bytes_if at, bytes, new, real
  .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    .if \n < \bytes
      swap_if \at+\n, byte, al, eax, cl, \new+\n, \real, mov, 0
    .endif
  .endr
.endm

# Swap each aligned qword from \index up to \limit for itself, but that at \target with its element changed. Go to
# \busy, with \index at that qword, if someone else has just changed one. Which one that is depends on no secret.
#   in:       \table, \index, \limit and \target, registers other than rax and rcx; \new, the address of the value at
#             its place in a qword; \mask, that of its bits there, unless it is all 8 bytes; \lock, that word or a blank
#   out:      memory; \index, past \limit
#   clobbers: rax, rcx, the flags
.macro swap_qwords table, index, limit, target, busy, op, new, mask, lock
.Lnext\@:
    mov rax, qword ptr [\table + \index]
  .ifnc \op, mov
    mov rcx, rax
  .endif
    \op rcx, qword ptr [\new]
  .ifnb \mask
    xor rcx, rax
    and rcx, qword ptr [\mask]
    xor rcx, rax
  .endif
    cmp \index, \target
    cmovne rcx, rax
    \lock cmpxchg qword ptr [\table + \index], rcx
    jne \busy
    add \index, 8
    cmp \index, \limit
    jle .Lnext\@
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
      swap_if \address+\n, byte, al, eax, cl, \spill+\n, \word, mov, 1
    .endif
  .endr
    mov rax, [\spill + 16]
    mov rcx, [\spill + 24]
.endm

# Keep every status flag as it is. A floating-point comparison leaves sets of them that no arithmetic can make again.
#   in:       the flags
#   out:      rax
#   clobbers: nothing
.macro flags_to_rax
    mov eax, 0
    seto al
    lahf
.endm

#   in:       rax, from flags_to_rax
#   out:      the flags
#   clobbers: rax
.macro flags_from_rax
    add al, 127                 # OF <=> it was set
    sahf
.endm
