# Beyond the depth to which fields are followed, memory is secret.
# secret: f:arg0[:]

function f
    mov [rsp - 8], rdi
    mov rax, [rsi]
    mov rax, [rax]
    mov rax, [rax]
    mov rax, [rax]
    movzx eax, byte ptr [rax]
    mov r11b, [r8 + rax]                    #! load
    ret
endf
