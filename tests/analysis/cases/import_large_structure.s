# A structure passed by value has any size, and may have been put in place before another call.
# secret: f:arg0[:]
# secret: g:arg0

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

function g
    sub rsp, 264
    mov edx, edi
    xor eax, eax
    mov rdi, rsp
    mov ecx, 32
    rep stosq
    mov [rsp + 200], dl
    xor edx, edx
    call wrapper
    add rsp, 264
    ret
endf

private wrapper
    inc esi
    jmp [rip + other@GOTPCREL]              #! call "the import other"
endf
