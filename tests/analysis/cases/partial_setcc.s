# setcc turns a secret flag into a secret bit.
# secret: f:arg0[:]

function f
    xor eax, eax
    cmp byte ptr [rdi], 7
    sete al
    mov r11b, [r8 + rax]                    #! load size=2
    mov ecx, [rdi]
    test esi, esi
    sete cl
    movzx ecx, cl
    mov r11b, [r8 + rcx]
    ret
endf
