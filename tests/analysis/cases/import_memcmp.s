# memcmp branches on what it reads.
# secret: f:arg0[:]

function f
    mov edx, 16
    call memcmp@PLT                         #! call
    test eax, eax
    jz 1f                                   #! branch
    nop
1:
    ret
endf
