# The callee adds an input to what may lie behind that same input, and the caller passes a number for it.
# secret: f:arg0[:]

function f
    movzx edx, byte ptr [rdi]
    push 0
    mov rcx, rsp
    and esi, 8
    call g
    pop rcx
    ret
endf

private g
    mov rax, [rsi + rcx]
    mov rax, [rsi + rax]
    mov r11b, [r8 + rdx]                    #! load
    ret
endf
