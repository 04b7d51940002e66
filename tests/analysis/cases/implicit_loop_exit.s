# A counter is public inside a loop with a secret exit, and secret after it.
# secret: f:arg0[:]

function f
    xor eax, eax
1:
    mov r11b, [r8 + rax]
    inc rax
    cmp byte ptr [rdi + rax], 0
    jne 1b                                  #! branch
    mov r11b, [r8 + rax]                    #! load
    mov r11b, [r8 + rsi]
    ret
endf
