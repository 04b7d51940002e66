# The kernel is unknown code.
# secret: f:arg0[:]

function f
    mov rsi, rdi
    mov edi, 1
    mov eax, 1
    syscall                                 #! call "a system call"
    ret
endf
