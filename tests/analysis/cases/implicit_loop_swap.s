# A value that a loop only moves depends on the count too.
# secret: f:arg0[:]

function f
1:
    xchg rsi, rdx
    inc rdi
    cmp byte ptr [rdi], 0
    jne 1b                                  #! branch
    mov r11b, [r8 + rsi]                    #! load
    ret
endf
