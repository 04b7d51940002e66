# A pointer that a callee stores through one argument, it may load through another.
# secret: f:arg0[:]

function f
    sub rsp, 24
    mov rdx, rdi
    mov [rsp], rsi
    mov rdi, rsp
    mov rsi, rsp
    call g
    add rsp, 24
    ret
endf

private g
    mov [rdi], rdx
    mov rax, [rsi]
    movzx eax, byte ptr [rax]
    mov r11b, [r8 + rax]                    #! load
    ret
endf
