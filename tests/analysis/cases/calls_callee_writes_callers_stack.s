# A local callee may write to its caller's frame.
# secret: f:arg0[:]

function f
    push 0
    call g
    pop rax
    mov r11b, [r8 + rax]                    #! load
    ret
endf

private g
    movzx eax, byte ptr [rdi]
    mov [rsp + 8], rax
    ret
endf
