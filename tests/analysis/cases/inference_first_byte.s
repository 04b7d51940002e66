# A first byte that is only tested is a mode if more lies behind the pointer, and is the data if nothing does.
# functions: f
# functions: g
# assumes: PUBLIC_FIELD arg0[0:1]

function f
    mov eax, [rdi + 4]
    mov [rsi], eax
    test byte ptr [rdi], 16
    jz 1f
    nop
1:
    ret
endf

function g
    test byte ptr [rdi], 16
    jz 1f                                   #! branch
    nop
1:
    ret
endf
