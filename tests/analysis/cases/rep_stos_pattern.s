# rep stos spreads the secret in rax.
# secret: f:arg0[:]

function f
    mov rax, [rdi]
    lea rdi, [rsp - 64]
    mov ecx, 4
    rep stosq
    movzx eax, byte ptr [rsp - 40]
    mov r11b, [r8 + rax]                    #! load
    movzx eax, byte ptr [rsp - 32]
    mov r11b, [r8 + rax]
    ret
endf
