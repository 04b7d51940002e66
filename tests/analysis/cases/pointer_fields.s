# A pointer keeps its target through a structure and a call.
# secret: f:arg0[:]

function f
    sub rsp, 24
    mov [rsp], rdi
    mov [rsp + 8], rsi
    mov rdi, rsp
    call g
    add rsp, 24
    ret
endf

private g
    mov rax, [rdi]
    movzx eax, byte ptr [rax]
    mov r11b, [r8 + rax]                    #! load
    mov rax, [rdi + 8]
    movzx eax, byte ptr [rax]
    mov r11b, [r8 + rax]
    ret
endf
