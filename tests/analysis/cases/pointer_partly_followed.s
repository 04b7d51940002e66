# A pointer that is lost on one path keeps its other targets, and that is listed.
# secret: f:arg0[:]
# assumes: KNOWN_TARGETS

function f
    test edx, edx
    jz 1f
    mov rsi, rdi
    xor rsi, rcx
1:
    movzx eax, byte ptr [rsi]
    mov r11b, [r8 + rax]
    ret
endf
