# lods reads through rsi.
# secret: f:arg0[:]

function f
    mov rsi, rdi
    xor eax, eax
    lodsb
    mov r11b, [r8 + rax]                    #! load
    ret
endf
