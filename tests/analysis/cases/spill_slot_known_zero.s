# A spilled copy of a length is still one after a guard has shown it to be zero.
# secret: f:arg0[:]

function f
    push rbx
    sub rsp, 64
    mov rbx, rsi
    and rbx, 16
    mov [rsp + 8], ebx
    mov rdx, rsi
    mov rsi, rdi
    mov rdi, rsp
    call memcpy@PLT
    test rbx, rbx
    jne .Ldone
    mov eax, [rsp + 8]
    mov al, [rsp + rax + 32]
.Ldone:
    add rsp, 64
    pop rbx
    ret
endf
