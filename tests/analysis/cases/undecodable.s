# Bytes that are no instruction remain.
# secret: f:arg0[:]

function f
    test esi, esi
    jz 1f
    .byte 0x06                              #! unanalysed "not an instruction"
1:
    ret
endf
