# A store through a pointer that masking chose may go to each object that went into it.
# secret: f:arg0

function f
    lea rax, [rsp - 16]
    lea rcx, [rsp - 32]
    mov byte ptr [rcx], 0
    xor rax, rcx
    and rax, rsi
    xor rax, rcx
    mov [rax], dil
    movzx eax, byte ptr [rsp - 32]
    mov r11b, [r8 + rax]                    #! load
    ret
endf
