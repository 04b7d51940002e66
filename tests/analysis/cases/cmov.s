# A conditional move is no site, but its result depends on its condition.
# secret: f:arg0[:]

function f
    mov eax, 8
    mov ecx, 24
    cmp byte ptr [rdi], 7
    cmove eax, ecx
    mov r11b, [r8 + rax]                    #! load size=17
    test esi, esi
    cmove ecx, esi
    mov r11b, [r8 + rcx]
    ret
endf
