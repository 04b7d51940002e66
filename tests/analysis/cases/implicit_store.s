# A store in a secret region taints what it may have changed.
# secret: f:arg0[:]

function f
    mov qword ptr [rsp - 8], 0
    cmp byte ptr [rdi], 0
    je 1f                                   #! branch
    mov qword ptr [rsp - 8], 1
    mov byte ptr [rsi + rdx], 1
1:
    mov rax, [rsp - 8]
    mov r11b, [r8 + rax]                    #! load
    movzx eax, byte ptr [rsi]
    mov r11b, [r8 + rax]                    #! load
    ret
endf
