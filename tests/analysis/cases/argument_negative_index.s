# An index of unknown range may lead back to declared bytes before its base.
# secret: f:arg0[0:8]

function f
    neg rsi
    movzx eax, byte ptr [rdi + rsi + 16]
    mov r11b, [r8 + rax]                    #! load
    ret
endf
