# The loops that time one access, each in its own way.
#
# An access called NAME is two macros, from scalar.s, avx2.s or avx512.s:
#   NAME_prepare   reads its operand (a mask, indices or an offset) from the 64 bytes at rdi
#   NAME_access    accesses the lines at rcx + rax. rax is 0 before and after; a load makes it wait for the data,
#                  and a store waits for it. It may clobber rdx.
#
# Each loop is a System V function:
#   void NAME(const char operands[][64], uint32_t ticks[], size_t trials, char *lines, char *watched, size_t bytes)
# It runs one trial for each operand. Operands are read and times are written in sequence, and no branch depends on
# either, so that only the access itself can tell one operand from another.

.set REPEATS, 32                        # accesses in a trial, where one would be too short for the clock

.macro trials_begin label, access
    .p2align 6
\label:
    endbr64
    push rbx
    push rbp
    push r12
    mov r10, rdx                        # trials left
    mov ebp, 1                          # the state of the pauses' generator
.L\label\()_trial:
    \access\()_prepare
    xor r12d, r12d                      # ticks of this trial
.endm

.macro trials_end label, leave
    mov dword ptr [rsi], r12d
    add rsi, 4
    add rdi, 64
    dec r10
    jnz .L\label\()_trial
    \leave
    pop r12
    pop rbp
    pop rbx
    ret
.endm

# Some clocks advance in steps of 20 to 40 ticks. A pause of random length spreads the start over a step, so that
# the mean resolves much less than one. Leaves rax 0.
.macro clock_start
    mfence
    imul ebp, ebp, 1664525
    add ebp, 1013904223
    mov eax, ebp
    shr eax, 26
.Lpause\@:
    dec eax
    jns .Lpause\@
    lfence
    rdtsc
    mov r11d, eax
    xor eax, eax
    lfence
.endm

# Waits for loads, stores and flushes, and adds the time to r12d.
.macro clock_stop
    mfence
    lfence
    rdtsc
    sub eax, r11d
    add r12d, eax
.endm

# The time of the access itself, on cached lines.
.macro execution label, access, leave
    trials_begin \label, \access
    clock_start
  .rept REPEATS
    \access\()_access
  .endr
    clock_stop
    trials_end \label, \leave
.endm

# The time that it takes to flush each line of the `bytes` at `watched`, after one access. That is also what leaves
# them uncached for the next trial.
.macro flush label, access, leave
    trials_begin \label, \access
    xor eax, eax
    mfence
    lfence
    \access\()_access
    xor ebx, ebx
.L\label\()_line:
    clock_start
    clflush byte ptr [r8 + rbx]
    clock_stop
    add rbx, 64
    cmp rbx, r9
    jb .L\label\()_line
    trials_end \label, \leave
.endm

# The time of a load that follows a store to the word at `watched`. The store's data is late, so a load that is
# taken to depend on it is late too.
.macro conflict_load label, access, leave
    trials_begin \label, \access
    clock_start
  .rept REPEATS
    imul edx, eax, 3
    imul edx, edx, 3
    imul edx, edx, 3
    mov dword ptr [r8 + rax], edx
    \access\()_access
  .endr
    clock_stop
    trials_end \label, \leave
.endm

# The time of a load of the word at `watched` that follows a store.
.macro conflict_store label, access, leave
    trials_begin \label, \access
    clock_start
  .rept REPEATS
    \access\()_access
    mov eax, dword ptr [r8 + rax]
    and eax, 0
  .endr
    clock_stop
    trials_end \label, \leave
.endm

# Defines NAME_execution, NAME_flush and NAME_conflict. \kind is load or store; \leave ends each function.
.macro observe access, kind, leave=nop
    execution \access\()_execution, \access, \leave
    flush \access\()_flush, \access, \leave
    conflict_\kind \access\()_conflict, \access, \leave
.endm
