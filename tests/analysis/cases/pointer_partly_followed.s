# A pointer that is lost on one path may still lead to what it was made from.
# secret: f:arg0[:]
# assumes: KNOWN_TARGETS

function f
    test edx, edx
    jz 1f
    mov rsi, rdi
    xor rsi, rcx
1:
    movzx eax, byte ptr [rsi]
    mov r11b, [r8 + rax]                    #! load
    ret
endf
