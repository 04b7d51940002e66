# A local callee may return a secret in a flag.
# secret: f:arg0[:]

function f
    call g
    jc 1f                                   #! branch
    nop
1:
    ret
endf

private g
    cmp byte ptr [rdi], 7
    ret
endf
