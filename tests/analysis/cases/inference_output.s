# A field that steers, and that the file never sets, is secret.
# functions: f

function f
    mov eax, [rdi + 4]
    mov [rsi], eax
    test eax, eax
    jz 1f                                   #! branch
    nop
1:
    ret
endf
