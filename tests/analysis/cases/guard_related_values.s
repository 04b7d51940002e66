# A guard bounds the compared value, its copies and values at a fixed distance.
# secret: f:arg0[:]

function f
    mov eax, [rdi]
    mov [rsp - 8], eax
    lea ecx, [rax - 10]
    cmp ecx, 19
    ja 1f                                   #! branch
    mov r11b, [r8 + rcx]                    #! load size=20
    mov r11b, [r8 + rax]                    #! load size=20
    mov edx, [rsp - 8]
    mov r11b, [r8 + rdx]                    #! load size=20
1:
    ret
endf
