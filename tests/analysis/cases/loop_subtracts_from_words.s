# Any word of an array may be a pointer, whose offset must not sink for ever.
# secret: f:arg0

function f
    mov edx, edx
    and esi, 15
1:
    sub [rcx + 8*rsi], rdx
    dec r9
    jnz 1b
    mov r11b, [r8 + rdi]                    #! load
    ret
endf
