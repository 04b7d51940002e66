# What an inner call returns is secret if a still deeper one returns a secret.
# secret: f:arg0

function f
    test ecx, ecx
    jz 1f
    dec ecx
    xchg rdi, rsi
    call f@PLT
    mov r11b, [r8 + rax]                    #! load
    ret
1:
    mov rax, rdi
    ret
endf
