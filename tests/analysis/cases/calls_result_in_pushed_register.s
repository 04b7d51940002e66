# A register that is pushed but then given a new value is a result.
# secret: f:arg0

function f
    push rbx
    call g
    mov r11b, [r12 + rbx]                    #! load
    pop rbx
    ret
endf

private g
    push rbx
    movzx ebx, dil
    add rsp, 8
    ret
endf
