# The recorder's half inside the traced process. vectbin/verification/tracer/agent.py defines the names of its variables.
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

# keep_results: save all that a caller can read after a call, then set up the state that the next call starts in.
#
# Inputs:   errno_at: the address of errno; floats: an image for fxrstor; VECTOR_BYTES: this CPU's widest register
# Outputs:  results, laid out as vectbin/verification/tracer/abi.py says
# Clobbers: rax, flags, errno, and the x87 and vector registers
.macro keep_results
    .set .Loffset, 0
    .irp register, rax, rdx, rbx, rbp, r12, r13, r14, r15, rsp
        mov [rip + results + .Loffset], \register
        .set .Loffset, .Loffset + 8
    .endr
    pushfq
    pop qword ptr [rip + results + 72]
    cld
    mov rax, [rip + errno_at]
    push qword ptr [rax]
    pop qword ptr [rip + results + 80]
    mov dword ptr [rax], 77             # no usual error, and not 0
    fxsave64 [rip + results + 192]
    .if VECTOR_BYTES == 64
        vmovups [rip + results + 128], zmm0
    .elseif VECTOR_BYTES == 32
        vmovups [rip + results + 128], ymm0
    .else
        movups [rip + results + 128], xmm0
    .endif
    .if VECTOR_BYTES > 16
        vzeroupper
    .endif
    fxrstor64 [rip + floats]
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
    keep_results
.Lreturn:
    int3
returned:
    ud2

# Where the tracer makes its own system calls.
system_call:
    syscall
    int3

# copy(rdi: destination, rsi: source, rdx: bytes), and a call that takes no time, to learn what timing one costs.
copy:
    mov rcx, rdx
    rep movsb
nothing:
    ret

# run_scripts(rdi: scripts, rsi: log, rdx: seed)
#
# Inputs:   scripts: the address of each script to run, then 0. A script is a row of steps of STEP_BYTES:
#             COPY_STEP, destination, source, bytes
#             FILL_STEP, destination, words, least, count: random words, each in that range unless the count is 0
#             HASH_STEP, source, words, masks, base, size: a word in that range counts as its offset from the base
#             a function, and the address of each of its MOST_ARGUMENTS arguments
#             END_STEP
# Outputs:  log: two words a script, the ticks of its last call and its hash
#           results, after each call
# Clobbers: every register
run_scripts:
    .set .Lframe, 8 * (MOST_ARGUMENTS - 6) + 8
    .set .Lseed, .Lframe - 8
    sub rsp, .Lframe
    mov r12, rdi
    mov r13, rsi
    mov [rsp + .Lseed], rdx
.Lscript:
    mov rbx, [r12]
    add r12, 8
    test rbx, rbx
    jnz .Lstep
    jmp .Lreturn
.Lend:
    add r13, 16
    jmp .Lscript
.Lcopy_step:
    mov rcx, [rbx + 24]
    rep movsb
.Lnext:
    add rbx, STEP_BYTES
.Lstep:
    mov rax, [rbx]
    mov rdi, [rbx + 8]
    mov rsi, [rbx + 16]
    movabs r8, HASH_FACTOR
    cmp rax, END_STEP
    je .Lend
    cmp rax, COPY_STEP
    je .Lcopy_step
    cmp rax, FILL_STEP
    je .Lfill_step
    cmp rax, HASH_STEP
    jne .Lcall_step

    mov rax, [r13 + 8]
    mov r9, [rbx + 24]
.Lhash_word:
    mov rcx, [rdi]
    mov rdx, rcx
    sub rdx, [rbx + 32]
    cmp rdx, [rbx + 40]
    cmovb rcx, rdx
    and rcx, [r9]
    add r9, 8
    xor rax, rcx
    imul rax, r8
    rol rax, 29
    add rdi, 8
    dec rsi
    jnz .Lhash_word
    mov [r13 + 8], rax
    jmp .Lnext

.Lfill_step:
    mov rcx, [rsp + .Lseed]
    mov r9, [rbx + 32]
.Lfill_word:
    add rcx, r8
    mov rax, rcx
    ror rax, 27
    xor rax, r8
    mul rcx
    xor rax, rdx                        # both halves of a product that is not linear in the counter
    test r9, r9
    jz .Lfilled
    mul r9
    mov rax, [rbx + 24]
    add rax, rdx
.Lfilled:
    mov [rdi], rax
    add rdi, 8
    dec rsi
    jnz .Lfill_word
    mov [rsp + .Lseed], rcx
    jmp .Lnext

.Lcall_step:
    .set .Largument, 0
    .irp register, rdi, rsi, r15, rcx, r8, r9
        mov \register, [rbx + 8 + 8 * .Largument]
        mov \register, [\register]
        .set .Largument, .Largument + 1
    .endr
    .rept MOST_ARGUMENTS - 6
        mov rax, [rbx + 8 + 8 * .Largument]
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
    mov eax, 8
    call [rbx]
    mov rcx, rax
    mov rsi, rdx
    lfence
    rdtsc
    mov edi, eax
    mov rax, rcx
    mov rdx, rsi
    sub edi, r14d
    mov [r13], rdi
    keep_results
    jmp .Lnext
