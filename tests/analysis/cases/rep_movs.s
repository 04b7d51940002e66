# A repeated move copies taint, and its count steers it.
# secret: f:arg0[:]

function f
    mov rsi, rdi
    lea rdi, [rsp - 32]
    mov ecx, 2
    rep movsq
    movzx ecx, byte ptr [rsp - 17]
    mov r11b, [r8 + rcx]                    #! load
    mov rdi, rdx
    xor eax, eax
    rep stosb                               #! branch
    ret
endf
