# x % (n + 1) for a byte x and a public n under 20, by idiv.
# secret: f:arg0[:]

function f
    cmp esi, 19
    ja 1f
    lea ecx, [rsi + 1]
    movzx eax, byte ptr [rdi]
    cdq
    idiv ecx                                #! division
    movsxd rdx, edx
    mov r11b, [r8 + rdx]                    #! load size=20
1:  ret
endf
