# A callee finds its caller's pushes.
# secret: f:arg0[:]

function f
    movzx eax, byte ptr [rdi]
    push rax
    push rsi
    call g
    add rsp, 16
    ret
endf

private g
    mov rax, [rsp + 8]
    mov r11b, [r8 + rax]
    mov rax, [rsp + 16]
    mov r11b, [r8 + rax]                    #! load
    ret
endf
