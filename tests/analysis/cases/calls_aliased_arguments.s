# A callee that is given one object twice reads what it wrote.
# secret: f:arg0[:]

function f
    sub rsp, 24
    movzx edx, byte ptr [rdi]
    mov qword ptr [rsp], 0
    mov rdi, rsp
    mov rsi, rsp
    call g
    add rsp, 24
    ret
endf

private g
    mov [rdi], dl
    movzx eax, byte ptr [rsi]
    mov r11b, [r8 + rax]                    #! load
    movzx eax, byte ptr [rsi + 1]
    mov r11b, [r8 + rax]
    ret
endf
