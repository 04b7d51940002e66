# The state of one call of an adaptive root, which lies in its frame, and the ways in and out of adaptive code.
#
# In every routine of this folder:
#   r15   is that state
#   r14   is the node of the schedule for the running function or loop iteration
#   r13d  is zero on the real path
# All of them clobber the flags. None pushes a secret, since only the state is wiped.

.set REGISTERS, 0               # the program's general registers; rsp's place has the target of an indirect call
.set SCRATCH, 128               # 16 bytes in place of a memory operand
.set KEPT_FLAGS, 144                 # the program's, as `lahf` and `seto al` give them
.set HELD_FLAGS, 148            # the same, and the carry alone, while added code runs within a block
.set HELD_NO_CARRY, 152
.set LEARNING, 153              # a byte: zero once the call has given up the schedule
.set NEXT_ALLOCATION, 154        # bytes that choose what to forget
.set NEXT_PAGE, 155
.set ROUNDS, 156                # the iterations so far of the running function's counted loop
.set LOWEST, 160                # the lowest frame so far, real or not
.set DEPTH, 168                 # the bytes of CALLERS in use
.set ROOT, 176                  # the root's record in the schedule
.set NODE, 184                  # r14, while the program's own code runs
.set REQUEST, 192               # the size that is being allocated, or the function that runs as it was
.set PAGE_COUNT, 200
.set ALLOCATED, 204             # the end of the allocations' anchors that were ever used
.set RETURN, 208
.set FLOOR, 216                 # how low a decoy may take the stack
.set SPARE, 224                 # four qwords for a routine
.set VECTORS, 256               # the program's xmm0-15
.set HELD, 512                  # twelve registers, on the slow paths
.set OWN_START, 608             # the span of the allocations
.set OWN_STOP, 616
.set BORROWED, 624              # two vectors and a result
.set WATCHED, 672
.set TURN, 680                  # the first of a loop's calls that may run in this iteration
.set NOWHERE, 688               # all ones: the address that a decoy wants
.set PAGES, 696                 # those that real accesses have used, plus one if they stored
.set MOST_PAGES, 49
.set ANCHORS, 1088
.set CALLERS, 2880              # for each open call: the caller's r13d and ROUNDS
.set CALLERS_BYTES, 384
.if CALLERS + CALLERS_BYTES != STATE_BYTES
  .error "the state has another size than its frame"
.endif

.set DECOY_STACK, 2048          # below the lowest frame that was seen to be real
.set NO_BLOCK, 1 << 30          # in r13d: the real path is in none of this function's blocks

.macro each_general action
    .set place, REGISTERS
  .irp register, rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14
    .ifnc \register, rsp
      \action \register, place
    .endif
    .set place, place + 8
  .endr
.endm

.macro put_general register, place
    mov qword ptr [r15 + \place], \register
.endm

.macro get_general register, place
    mov \register, qword ptr [r15 + \place]
.endm

# Zero the state from one offset to another.
#   clobbers: rax, xmm0
.macro clear_state from, to
    pxor xmm0, xmm0
    mov eax, \from
1:  movaps xmmword ptr [r15 + rax], xmm0
    movaps xmmword ptr [r15 + rax + 16], xmm0
    add eax, 32
    cmp eax, \to
    jb 1b
.endm

# Zero the stack from the lowest frame up to \top, where the stack pointer then is. The clones' frames lie elsewhere
# than the original's, which later calls may have overwritten.
#   clobbers: rax
.macro wipe_frames top
    mov rax, qword ptr [r15 + LOWEST]
    cmp rax, \top
    cmova rax, \top
    mov rsp, rax
    jmp 2f
1:  mov qword ptr [rax], 0
    add rax, 8
2:  cmp rax, \top
    jb 1b
    mov rsp, \top
.endm

.macro wipe_places from, to
    .set place, \from
  .rept (\to - \from) / 8
    mov qword ptr [r15 + place], 0
    .set place, place + 8
  .endr
.endm

# Save the program's flags, or bring them back.
.macro hold_flags place
    mov qword ptr [r15 + SPARE], rax
    lahf
    seto al
    mov dword ptr [r15 + \place], eax
    mov rax, qword ptr [r15 + SPARE]
.endm

.macro release_flags place
    mov qword ptr [r15 + SPARE], rax
    mov eax, dword ptr [r15 + \place]
    add al, 127
    sahf
    mov rax, qword ptr [r15 + SPARE]
.endm

# Load all of the program's registers but r15, for its own code. This must be the real path.
adaptive_to_program:
    mov qword ptr [r15 + NODE], r14
    each_general get_general
  .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    movaps xmm\n, xmmword ptr [r15 + VECTORS + 16 * \n]
  .endr
    ret

# The same for code that may never return, so that the state and the dead frames are wiped first.
adaptive_to_stranger:
    mov rdx, rsp
    wipe_frames rdx
    call adaptive_to_program
    wipe_places 0, 32           # all but the target and r15
    wipe_places 40, 120
    wipe_places SCRATCH, HELD_NO_CARRY
    wipe_places SPARE, OWN_START
    wipe_places BORROWED, TURN
    ret

# The reverse, with the flags.
adaptive_from_program:
    each_general put_general
    hold_flags KEPT_FLAGS
  .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    movaps xmmword ptr [r15 + VECTORS + 16 * \n], xmm\n
  .endr
    mov r14, qword ptr [r15 + NODE]
    xor r13d, r13d
    ret

# Start a call.
#   in:       the state, with the program's registers; rdi, the root's record; rsi and edx, its stack arguments
#   out:      r14; r10, the slot for the root's node
#   clobbers: rax, xmm0
adaptive_begin:
    clear_state ANCHORS, CALLERS
    mov qword ptr [r15 + ROOT], rdi
    mov byte ptr [r15 + LEARNING], 1
    mov qword ptr [r15 + DEPTH], 0
    mov qword ptr [r15 + NOWHERE], -1
    mov dword ptr [r15 + PAGE_COUNT], 0
    mov qword ptr [r15 + FLOOR], r15
    mov qword ptr [r15 + LOWEST], r15
    mov r14, rdi
    lea r10, [r14 + FOLLOWING]
    jmp adaptive_first_anchors

# End the call.
#   out:      nothing is left in the state
#   clobbers: nothing
adaptive_wipe:
    mov qword ptr [r15 + REGISTERS], rax
    movaps xmmword ptr [r15 + 16], xmm0
    clear_state 32, STATE_BYTES
    movaps xmm0, xmmword ptr [r15 + 16]
    mov rax, qword ptr [r15 + REGISTERS]
    wipe_places 0, 32
    ret

# From here on the call runs only its real path, and makes each access where the original did. The empty node has no
# warm block, and is its own parent and child.
adaptive_give_up:
    mov byte ptr [r15 + LEARNING], 0
    lea r14, [rip + empty_node]
    ret

# Keep the registers that the routines use, or bring them back. Neither changes the flags.
.macro each_held action
    .set place, HELD
  .irp register, rax, rcx, rdx, rbx, rbp, rsi, rdi, r8, r9, r10, r11, r12
    \action \register, place
    .set place, place + 8
  .endr
.endm

adaptive_hold:
    each_held put_general
    ret

adaptive_release:
    each_held get_general
    ret
