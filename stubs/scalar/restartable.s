# Restartable sequences, which make a load, a blend and a store atomic against signals.
#
# Before the kernel delivers a signal or switches tasks, it reads the thread's `rseq_cs`. If that describes the code that
# was running, the thread resumes at the abort address instead. Either way the field is cleared, so each step sets it
# anew. glibc 2.35 and later register the area, and no system call is made here.

# Go to \otherwise unless the thread has an area.
#   in:       the qwords `rseq_size` and `rseq_offset`: the addresses of glibc's variables of those names, or zero
#   out:      rcx, the area's offset from the thread pointer
#   clobbers: the flags
.macro find_rseq otherwise
    mov rcx, qword ptr [rip + rseq_size]
    test rcx, rcx
    jz \otherwise
    cmp dword ptr [rcx], 0
    je \otherwise
    mov rcx, qword ptr [rip + rseq_offset]
    mov rcx, qword ptr [rcx]
    cmp dword ptr fs:[rcx + 4], 0       # cpu_id, which is negative if the program has unregistered it
    jl \otherwise
.endm

# Write a `struct rseq_cs`. The header aligns it only to keep it in one line, and the kernel copies it from anywhere.
#   in:       \start and \stop, labels around the sequence; \abort, a label that follows `rseq_signature`
#   out:      32 bytes at \at; rax, their address
#   clobbers: the flags
.macro describe_rseq at, start, stop, abort
    mov qword ptr [\at], 0              # the version and the flags
    lea rax, [rip + \stop]
    mov qword ptr [\at + 16], rax
    lea rax, [rip + \start]
    mov qword ptr [\at + 8], rax
    sub qword ptr [\at + 16], rax
    lea rax, [rip + \abort]
    mov qword ptr [\at + 24], rax
    lea rax, [\at]
.endm

# Set `rseq_cs`. A sequence starts with the very next instruction.
#   in:       rcx, from find_rseq; \descriptor, rax or 0
.macro set_rseq descriptor
    mov qword ptr fs:[rcx + 8], \descriptor
.endm

# It does nothing, and ends with the four bytes that glibc has told the kernel to expect before an abort address.
.macro rseq_signature
    nop dword ptr [rax + 0x53053053]
.endm
