# Values that differ between the arms of a secret branch are secret after it.
# secret: f:arg0[:]

function f
    mov eax, 1
    mov edx, 5
    cmp byte ptr [rdi], 0
    je 1f                                   #! branch
    mov eax, 2
    mov r11b, [r8 + rax]
1:
    mov r11b, [r8 + rax]                    #! load size=2
    mov r11b, [r8 + rdx]
    ret
endf
