# An index of unknown range may reach backwards.
# secret: f:arg0[:]

function f
    mov rax, [rdi]
    mov [rsp - 32], rax
    neg rsi
    movzx eax, byte ptr [rsp + rsi - 24]
    mov r11b, [r8 + rax]                    #! load
    ret
endf
