# What a register holds past a gap among the arguments is not handed to the callee.
# secret: f:arg1
# secret: g:arg1
# secret: h:arg1

function f
    push rbx
    push rbp
    push rbp
    mov rbx, rsi
    mov rbp, rdi
    mov esi, 0
    call rbp
    mov edx, ebx
    add ebx, edx
    mov edi, 1
    call rbp
    pop rbp
    pop rbp
    pop rbx
    ret
endf

# With no gap, it may be an argument.
function g
    push rbx
    push rbp
    push rbp
    mov rbx, rsi
    mov rbp, rdi
    mov esi, 0
    call rbp
    mov edx, ebx
    add ebx, edx
    mov edi, 1
    mov esi, 2
    call rbp                #! call
    pop rbp
    pop rbp
    pop rbx
    ret
endf

# And so it may if it has no other use, as under ms_abi.
function h
    push rbx
    push rbp
    push rbp
    mov rbx, rsi
    mov rbp, rdi
    mov esi, 0
    call rbp
    mov ecx, ebx
    call rbp                #! call
    pop rbp
    pop rbp
    pop rbx
    ret
endf
