# The schedule is a tree of nodes in zeroed memory that all threads share. A node stands for a function under one chain
# of calls, or for one iteration of a loop. It only grows, and each change is one aligned store. Links are distances.

.set PARENT, 0
.set FOLLOWING, 8               # the next iteration

# Take zeroed bytes from the schedule.
#   in:       r11, a multiple of 16
#   out:      rax, their address; the carry, if there were any
#   clobbers: r8
adaptive_take:
    mov rax, r11
    lock xadd qword ptr [rip + schedule], rax
    lea r8, [rip + first_node]
    add rax, r8
    lea r8, [rip + schedule_end]
    sub r8, r11
    cmp rax, r8
    ret

# Make a node, on the real path. If that cannot be, the call gives up.
#   in:       r10, the slot of r14 that leads to it; r11, its size; r9, its parent
#   out:      rax, its distance from r14
#   clobbers: r8, r9
adaptive_add_node:
    cmp byte ptr [r15 + LEARNING], 0
    je 1f
    call adaptive_take
    jnc 1f
    sub r9, rax
    mov qword ptr [rax + PARENT], r9
    sub rax, r14
    mov qword ptr [r10], rax
    ret
1:  xor eax, eax
    jmp adaptive_give_up

# The start of a function. As a decoy it returns at once, unless the real path has been here and the stack has room.
#   in:       r10, the caller's slot for its node; r13d
#   out:      r14; r13d, the number of the block that the real path wants
.macro enter_function size, frame, original, cold, warm
    mov rax, qword ptr [r10]
    lea rcx, [rsp - \frame]
    test rax, rax
    jz \cold
    cmp rcx, qword ptr [r15 + LOWEST]
    jb \cold
\warm:
    add r14, rax
    mov rdx, qword ptr [r15 + DEPTH]
    mov dword ptr [r15 + rdx + CALLERS], r13d
    mov eax, dword ptr [r15 + ROUNDS]
    mov dword ptr [r15 + rdx + CALLERS + 4], eax
    add rdx, 8
    mov qword ptr [r15 + DEPTH], rdx
    neg r13d
    sbb r13d, r13d
    and r13d, NO_BLOCK
    mov rsp, rcx
.endm

.macro enter_cold_function size, frame, original, cold, warm
\cold:
    mov r11d, \size
    call adaptive_enter
    test rax, rax
    jnz \warm
    test r13d, r13d
    jz 1f
    ret
1:  lea rax, [rip + \original]
    jmp adaptive_run_original
.endm

.macro leave_function frame
    add rsp, \frame
    mov rdx, qword ptr [r15 + DEPTH]
    sub rdx, 8
    mov qword ptr [r15 + DEPTH], rdx
    mov r13d, dword ptr [r15 + rdx + CALLERS]
    mov eax, dword ptr [r15 + rdx + CALLERS + 4]
    mov dword ptr [r15 + ROUNDS], eax
    add r14, qword ptr [r14 + PARENT]
    ret
.endm

# A function has no node yet, or takes the stack lower than before.
#   in:       rax, the distance of its node; r10 and r11 as for `adaptive_add_node`; rcx, the new stack pointer
#   out:      rax, the distance of the node, or zero
#   clobbers: r8, r9
adaptive_enter:
    test rax, rax
    jz 3f
    cmp rcx, qword ptr [r15 + FLOOR]
    jae 4f
3:  xor eax, eax
    test r13d, r13d
    jnz 2f
    cmp qword ptr [r15 + DEPTH], CALLERS_BYTES - 16
    jae 2f
    cmp rcx, qword ptr [r15 + FLOOR]
    jae 1f
    lea rax, [rcx - DECOY_STACK]
    mov qword ptr [r15 + FLOOR], rax
1:  mov rax, qword ptr [r10]
    mov r9, r14
    test rax, rax
    jnz 4f
    call adaptive_add_node
    test rax, rax
    jz 2f
4:  cmp rcx, qword ptr [r15 + LOWEST]
    jae 2f
    mov qword ptr [r15 + LOWEST], rcx
2:  ret

# Run the function at rax as it was, in place of its clone.
adaptive_run_original:
    mov qword ptr [r15 + REQUEST], rax
    pop qword ptr [r15 + RETURN]
    call adaptive_to_stranger
    call qword ptr [r15 + REQUEST]
    call adaptive_from_program
    call adaptive_give_up
    push qword ptr [r15 + RETURN]
    ret

# A tail call with arguments on the stack is made over the function's own return address, which waits among the callers.
#   clobbers: rax, rdx
.macro hold_return frame
    mov rdx, qword ptr [r15 + DEPTH]
    mov rax, qword ptr [rsp + \frame]
    mov qword ptr [r15 + rdx + CALLERS], rax
    add qword ptr [r15 + DEPTH], 8
.endm

.macro release_return frame
    sub qword ptr [r15 + DEPTH], 8
    mov rdx, qword ptr [r15 + DEPTH]
    mov rax, qword ptr [r15 + rdx + CALLERS]
    mov qword ptr [rsp + \frame], rax
.endm

# The real path has not been to this block yet. Pass over it, and up to `past` over those that only it leads to, unless
# the real path wants one of them now.
#   in:       r13d, at least `first`
#   out:      falls through if it wants one from `first` to before `stop`
.macro unless_wanted stop, following, past, beyond
    cmp r13d, \past
    jae \beyond
  .if \stop < \past
    cmp r13d, \stop
    jae \following
  .endif
.endm

.macro warm_up flag, back
    mov al, byte ptr [r15 + LEARNING]
    mov byte ptr [r14 + \flag], al
    jmp \back
.endm

.macro add_first_iteration slot, size, back
    lea r10, [r14 + \slot]
    mov r11d, \size
    mov r9, r14
    call adaptive_add_node
    jmp \back
.endm

# The end of a loop with a node for each iteration. It goes round as long as there is one, or the real path has set `bit`.
.macro next_iteration bit, size, top
    btr r13d, \bit
    sbb ecx, ecx
    mov rax, qword ptr [r14 + FOLLOWING]
    test rax, rax
    jnz \top
    test ecx, ecx
    jz 1f
    lea r10, [r14 + FOLLOWING]
    mov r11d, \size
    mov r9, qword ptr [r14 + PARENT]
    add r9, r14
    call adaptive_add_node
    jmp \top
1:  add r14, qword ptr [r14 + PARENT]
.endm

# The end of a loop whose iterations share their function's node. Its bound grows by a sixteenth more than is needed.
.macro next_round bit, bound, top
    btr r13d, \bit
    sbb ecx, ecx
    mov eax, dword ptr [r15 + ROUNDS]
    add eax, 1
    mov dword ptr [r15 + ROUNDS], eax
    cmp eax, dword ptr [r14 + \bound]
    jb \top
    test ecx, ecx
    jz 1f
    cmp byte ptr [r15 + LEARNING], 0
    je \top
    mov edx, eax
    shr edx, 4
    lea eax, [rax + rdx + 1]
    mov dword ptr [r14 + \bound], eax
    jmp \top
1:
.endm

# Each iteration of some loops makes one call: the first that is warm, after that of the last iteration.
.set HAS_CALLED, 128            # in TURN

# Start the turn of the calls numbered before `stop`. If it is not theirs, the real path waits with `bit`.
#   out:      r13d, zero if the real path wants one of them
.macro begin_turn turn, stop, bit, past
    cmp dword ptr [r15 + TURN], \turn
    jbe 1f
    cmp r13d, \stop
    sbb eax, eax
    and eax, 1 << \bit
    or r13d, eax
    jmp \past
1:  mov rdx, qword ptr [r15 + DEPTH]
    mov dword ptr [r15 + rdx + CALLERS], r13d
    add qword ptr [r15 + DEPTH], 8
    cmp r13d, \stop
    sbb r13d, r13d
    add r13d, 1
.endm

#   out:      r13d and ecx, what the real path wanted before
.macro end_turn turn
    mov dword ptr [r15 + TURN], HAS_CALLED + \turn + 1
    sub qword ptr [r15 + DEPTH], 8
    mov rdx, qword ptr [r15 + DEPTH]
    mov r13d, dword ptr [r15 + rdx + CALLERS]
    mov ecx, r13d
.endm

.macro next_turn
    xor ecx, ecx
    mov eax, dword ptr [r15 + TURN]
    sub eax, HAS_CALLED
    cmovb eax, ecx
    mov dword ptr [r15 + TURN], eax
.endm
