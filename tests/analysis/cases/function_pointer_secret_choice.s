# What a call returns or stores depends on the secret that chose its target.
# secret: f:arg0

function f
    push rbx
    mov rbx, rdx
    lea rax, [rip + g]
    lea rcx, [rip + h]
    test edi, edi
    cmovne rax, rcx
    call rax                                #! branch
    mov r11b, [r8 + rax]                    #! load
    movzx eax, byte ptr [rbx + 3]
    mov r11b, [r8 + rax]                    #! load
    pop rbx
    ret
endf

private g
    lea eax, [rsi + rsi]
    and esi, 7
    mov byte ptr [rdx + rsi], 1
    ret
endf

private h
    lea eax, [rsi + 2*rsi]
    ret
endf
