# A function pointer that the caller knows is followed.
# secret: f:arg0[:]

function f
    lea rsi, [rip + h]
    call g
    ret
endf

private g
    call rsi
    ret
endf

private h
    movzx eax, byte ptr [rdi]
    mov r11b, [r8 + rax]                    #! load
    ret
endf
