# An unknown import reaches all of its arguments, in whatever order they lie.
# secret: f:arg0[:]

function f
    sub rsp, 56
    movzx eax, byte ptr [rdi]
    mov [rsp + 16], al
    lea rdi, [rsp + 16]
    lea rsi, [rsp + 32]
    call other@PLT                          #! call
    add rsp, 56
    ret
endf
