# Each argument is an index somewhere, but the secret only gets to the first two in deeper calls of another function.
# secret: f:arg2

function f
    mov r11b, [r8 + rdi]                    #! load
    mov r11b, [r8 + rsi]                    #! load
    mov r11b, [r8 + rdx]                    #! load
    mov r11b, [r8 + r9]
    dec ecx
    jz 1f
    call g
1:
    ret
endf

private g
    xchg rdi, rsi
    xchg rsi, rdx
    call f@PLT
    ret
endf
