# Of two stores to one object through different arguments, either may be the last.
# secret: f:arg0[:]

function f
    sub rsp, 24
    movzx edx, byte ptr [rdi]
    mov rdi, rsp
    mov rsi, rsp
    call g
    movzx eax, byte ptr [rsp]
    mov r11b, [r8 + rax]                    #! load
    add rsp, 24
    ret
endf

private g
    mov byte ptr [rdi], 1
    mov byte ptr [rsi], 0
    mov [rdi], dl
    ret
endf
