# Notice whether anything else in the process has run: another thread, or a signal handler.
#
# A watch is a restartable sequence of no instructions. The kernel clears `rseq_cs` whenever it delivers a signal or
# switches tasks, so while that is still set in a process with one thread, only this code has changed its memory.
#
# A watch takes 40 bytes of the stack: a `struct rseq_cs`, and the address of `rseq_cs`. That is kept less the signature
# of restartable.s, which makes the test an instruction that a tracer can tell from any other.

# Where there are threads, or there is no area, the address is that of the first qword, and so every test fails.
#   in:       as for unless_alone and find_rseq; \abort, an address that follows the signature, and is never jumped to
#   out:      40 bytes at \at
#   clobbers: rax, rcx, the flags
.macro start_watch at, abort
    lea rax, [\abort]
    mov qword ptr [\at], 0              # the version and the flags
    mov qword ptr [\at + 8], rax
    mov qword ptr [\at + 16], 0         # the length
    mov qword ptr [\at + 24], rax
    lea rax, [\at]
    lea rcx, [rax - 0x53053053]
    mov qword ptr [\at + 32], rcx
    unless_alone .Lwatching\@, single_threaded
    find_rseq .Lwatching\@
    set_rseq rax
    add rcx, qword ptr fs:[0]
    add rcx, 8 - 0x53053053
    mov qword ptr [\at + 32], rcx
.Lwatching\@:
.endm

# Go to \label unless nothing else has run since start_watch.
#   clobbers: \field, \own, the flags
.macro unless_undisturbed label, at, field, own
    mov \field, qword ptr [\at + 32]
    lea \own, [\at]
    cmp qword ptr [\field + 0x53053053], \own
    jne \label
.endm

# It must come before the bytes at \at are given up, since the kernel may read them until then.
#   clobbers: \field
.macro end_watch at, field
    mov \field, qword ptr [\at + 32]
    mov qword ptr [\field + 0x53053053], 0
.endm
