# A secret carry passes a public dec counter without tainting it.
# secret: f:arg0[:]

function f
    xor eax, eax
1:
    mov rdx, [rdi]
    adc [rsi], rdx
    lea rdi, [rdi + 8]
    lea rsi, [rsi + 8]
    dec rcx
    jnz 1b
    setc al
    mov r11b, [r8 + rax]                    #! load
    ret
endf
