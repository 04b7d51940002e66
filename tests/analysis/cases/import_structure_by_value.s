# A structure passed by value lies on the stack, whatever registers are free.
# secret: f:arg0[:]

function f
    sub rsp, 8
    push [rdi + 16]
    push [rdi + 8]
    push [rdi]
    xor edi, edi
    call other@PLT                          #! call
    add rsp, 32
    ret
endf
