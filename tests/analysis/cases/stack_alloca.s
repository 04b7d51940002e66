# The result of alloca and the new stack pointer are the same object.
# secret: f:arg0[:]

function f
    push rbp
    mov rbp, rsp
    mov rcx, rsp
    sub rcx, rsi
    mov rsp, rcx
    movzx eax, byte ptr [rdi]
    mov [rcx], al
    movzx eax, byte ptr [rsp]
    mov r11b, [r8 + rax]                    #! load
    leave
    ret
endf
