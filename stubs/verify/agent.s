# The recorder's half inside the traced process. vectbin/verification/agent.py defines the names of its variables.
#
# Translated blocks put their observations in `record`, set `leaving` and `next`, and jump to `dispatch`. Each int3
# is a request to the tracer, which knows it by the label that follows. Nothing here touches the program's stack.

.macro save_state
    mov [rip + saved], rax
    lahf
    seto al
    mov [rip + saved + 8], rax
    mov [rip + saved + 16], rcx
    mov [rip + saved + 24], rdx
    mov [rip + saved + 32], rsi
.endm

.macro restore_state
    mov rsi, [rip + saved + 32]
    mov rdx, [rip + saved + 24]
    mov rcx, [rip + saved + 16]
    mov rax, [rip + saved + 8]
    add al, 0x7f                        # overflows <=> al = 1
    sahf
    mov rax, [rip + saved]
.endm

# dispatch: log the block that has just run, and go to the translation of `next`.
# enter:    only the latter.
#
# Inputs:   leaving: the block's number above its count of words; next: an address of the program;
#           stop, stop_rsp: the return address that ends the trace, and the stack pointer before that return
# Outputs:  block_cursor, word_cursor
# Clobbers: nothing
enter:
    save_state
    jmp .Lfind
dispatch:
    save_state
    mov ecx, [rip + leaving]
    mov rdx, [rip + block_cursor]
    mov [rdx], ecx
    add qword ptr [rip + block_cursor], 4
    mov rdx, [rip + word_cursor]
    lea rsi, [rip + record]
    and ecx, MOST_WORDS
    jz .Lcopied
.Lcopy:
    mov rax, [rsi]
    mov [rdx], rax
    add rsi, 8
    add rdx, 8
    dec ecx
    jnz .Lcopy
    mov [rip + word_cursor], rdx
.Lcopied:
    lea rax, [rip + words_end]
    cmp rdx, rax
    jae .Lfull
    lea rax, [rip + blocks_end]
    cmp [rip + block_cursor], rax
    jb .Lfind
.Lfull:
    int3
full:
.Lfind:
    mov rax, [rip + next]
    cmp rax, [rip + stop]
    jne .Lhash
    cmp rsp, [rip + stop_rsp]
    ja .Lfinish
.Lhash:
    movabs rcx, HASH_FACTOR
    imul rcx, rax
    shr rcx, 64 - TABLE_BITS
.Lprobe:                                # a slot holds the offset of a translation, which its address precedes
    lea rsi, [rip + table]
    mov edx, [rsi + 4 * rcx]
    test edx, edx
    jz .Lmissing
    lea rsi, [rip + origin]
    add rdx, rsi
    inc ecx
    and ecx, (1 << TABLE_BITS) - 1
    cmp [rdx - 8], rax
    jne .Lprobe
    mov [rip + target], rdx
    restore_state
    jmp [rip + target]
.Lmissing:
    int3
missing:
    jmp .Lfind
.Lfinish:
    restore_state
    int3
finished:
    ud2

# The return address of each call that the tracer makes.
return_here:
    int3
returned:
    ud2

# run_trials(rdi: scripts, rsi: ticks)
#
# Inputs:   scripts: the address of each trial's script, then 0. A script is a row of steps of STEP_BYTES, then 0.
#           A step is COPY_STEP, a destination, a source and a size; or a function, the address for its result,
#           and the address of each of its MOST_ARGUMENTS arguments.
# Outputs:  ticks: a dword a trial, the time of its last call
# Clobbers: every register
run_trials:
    mov r12, rdi
    mov r13, rsi
    sub rsp, 8 * (MOST_ARGUMENTS - 6) + 8
.Ltrial:
    mov rbx, [r12]
    add r12, 8
    test rbx, rbx
    jnz .Lstep
    add rsp, 8 * (MOST_ARGUMENTS - 6) + 8
    ret
.Lstep:
    cmp qword ptr [rbx], COPY_STEP
    ja .Lcall
    jb .Ldone
    mov rdi, [rbx + 8]
    mov rsi, [rbx + 16]
    mov rcx, [rbx + 24]
    rep movsb
    add rbx, STEP_BYTES
    jmp .Lstep
.Ldone:
    add r13, 4
    jmp .Ltrial
.Lcall:
    .set .Largument, 0
    .irp register, rdi, rsi, r15, rcx, r8, r9
        mov \register, [rbx + 16 + 8 * .Largument]
        mov \register, [\register]
        .set .Largument, .Largument + 1
    .endr
    .rept MOST_ARGUMENTS - 6
        mov rax, [rbx + 16 + 8 * .Largument]
        mov rax, [rax]
        mov [rsp + 8 * (.Largument - 6)], rax
        .set .Largument, .Largument + 1
    .endr
    mfence
    lfence
    rdtsc
    lfence
    mov r14d, eax
    mov rdx, r15
    xor eax, eax
    call [rbx]
    mov rcx, [rbx + 8]
    mov [rcx], rax
    lfence
    rdtsc
    sub eax, r14d
    mov [r13], eax
    add rbx, STEP_BYTES
    jmp .Lstep
