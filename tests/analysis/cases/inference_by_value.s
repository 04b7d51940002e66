# An argument passed by value is public and listed.
# functions: f
# assumes: PUBLIC_ARGUMENT arg1

function f
    test esi, esi
    jz 1f
    nop
1:
    ret
endf
