# A constant format says which arguments are printed.
# secret: f:arg2
# secret: g:arg2

function f
    push rax
    lea rdi, [rip + one]
    xor eax, eax
    call printf@PLT
    pop rax
    ret
endf

function g
    push rax
    lea rdi, [rip + two]
    xor eax, eax
    call printf@PLT                         #! call printf
    pop rax
    ret
endf

.section .rodata
one: .asciz "%d%%\n"
two: .asciz "%s %08lx\n"
