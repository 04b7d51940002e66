# A signed guard leaves the negative values in.
# secret: f:arg0[:]

function f
    movsx rax, byte ptr [rdi]
    cmp rax, 9
    jg 1f                                   #! branch
    mov r11b, [r8 + rax]                    #! load size=138
1:
    ret
endf
