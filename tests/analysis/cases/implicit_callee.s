# What a callee does in a secret region, or returns from one, is secret.
# secret: f:arg0[:]

function f
    call g
    mov r11b, [r8 + rax]                    #! load
    movzx eax, byte ptr [rip + flag]
    mov r11b, [r8 + rax]                    #! load
    ret
endf

private g
    cmp byte ptr [rdi], 0
    je 1f                                   #! branch
    call h
    mov eax, 1
    ret
1:
    xor eax, eax
    ret
endf

private h
    mov byte ptr [rip + flag], 1
    ret
endf

.bss
flag: .zero 1
