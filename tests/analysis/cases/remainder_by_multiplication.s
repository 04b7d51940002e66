# x % 200, as compilers write it.
# secret: f:arg0[:]

function f
    mov eax, [rdi]
    imul rcx, rax, 0x51eb851f
    shr rcx, 38
    imul ecx, ecx, 200
    sub eax, ecx
    mov r11b, [r8 + rax]                    #! load size=200
    ret
endf
