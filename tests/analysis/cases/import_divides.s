# div reads two arguments, and its results are as secret as those.
# secret: f:arg2
# secret: g:arg0

function f
    push rbx
    mov rbx, rcx
    call div@PLT
    mov al, [rbx + rax]
    pop rbx
    ret
endf

function g
    push rbx
    mov rbx, rcx
    call ldiv@PLT           #! call
    mov al, [rbx + rdx]     #! load
    pop rbx
    ret
endf
