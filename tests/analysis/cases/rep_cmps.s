# A repeated comparison stops where its data says.
# secret: f:arg0[:]

function f
    mov ecx, 16
    repe cmpsb                              #! branch
    mov r11b, [r8 + rcx]                    #! load
    ret
endf
