# A byte that is only tested is a mode if it is compared whole and the file sets it. Bits of it are data all the same.
# functions: f
# functions: g
# functions: h
# assumes: PUBLIC_FIELD arg0[0:1]

function f
    cmp byte ptr [rdi], 16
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

function h
    cmp byte ptr [rdi + 1], 16
    jz 1f                                   #! branch
    nop
1:
    ret
endf

function setup
    mov byte ptr [rdi], 16
    ret
endf
