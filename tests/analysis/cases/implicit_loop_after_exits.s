# A loop that follows the exits of a secret loop counts publicly.
# secret: f:arg0

function f
    xor eax, eax
1:
    cmp dil, [rsi + rax]
    je 2f                                   #! branch
    cmp dil, [rsi + rax + 1]
    je 2f                                   #! branch
    add rax, 2
    cmp rax, 16
    jne 1b
    ret
2:
    xor ecx, ecx
3:
    mov r11b, [r8 + rcx]
    inc ecx
    cmp ecx, 4
    jne 3b
    ret
endf
