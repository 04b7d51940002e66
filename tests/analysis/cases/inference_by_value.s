# An argument passed by value is public and listed if it is only compared whole.
# functions: f
# assumes: PUBLIC_ARGUMENT arg1

function f
    test esi, esi
    jz 1f
    nop
1:
    test edx, 1
    jz 2f                                   #! branch
    nop
2:
    ret
endf
