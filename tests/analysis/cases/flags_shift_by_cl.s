# A shift by zero keeps the flags, and a secret count taints the result.
# secret: f:arg0[:]

function f
    cmp byte ptr [rdi], 7
    shl esi, cl
    jz 1f                                   #! branch
    nop
1:
    movzx ecx, byte ptr [rdi]
    mov eax, 1
    shl al, cl
    mov r11b, [r8 + rax]                    #! load
    ret
endf
