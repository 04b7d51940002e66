# A structure passed by value has any size, and may have been put in place before another call.
# secret: f:arg0[:]

function f
    sub rsp, 1032
    mov rsi, rdi
    mov rdi, rsp
    mov ecx, 128
    rep movsq
    call getpid@PLT
    call other@PLT                          #! call "the import other"
    add rsp, 1032
    ret
endf
