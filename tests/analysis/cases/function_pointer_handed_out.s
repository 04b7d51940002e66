# Other code may set a function pointer that is exported, or whose address is taken.
# secret: f:arg0
# secret: g:arg0

function f
    mov rax, [rip + hook@GOTPCREL]
    jmp [rax]                               #! call "unknown pointer"
endf

function g
    jmp [rip + row + 8]                     #! call "unknown pointer"
endf

function hooks
    lea rax, [rip + row]
    ret
endf

private nothing
    ret
endf

.data
.globl hook
.size hook, 8
hook: .quad nothing
.quad 0
row: .quad nothing, nothing
