# inc writes every flag but CF.
# secret: f:arg0[:]

function f
    cmp byte ptr [rdi], 7
    inc esi
    jz 1f
    jc 1f                                   #! branch
    nop
1:
    ret
endf
