# Only the declared bytes are secret.
# secret: f:arg0[4:8]

function f
    movzx eax, byte ptr [rdi + 3]
    mov r11b, [r8 + rax]
    movzx eax, byte ptr [rdi + 8]
    mov r11b, [r8 + rax]
    movzx eax, word ptr [rdi + 3]
    mov r11b, [r8 + rax]                    #! load
    movzx eax, byte ptr [rdi + rsi]
    mov r11b, [r8 + rax]                    #! load
    ret
endf
