# Where a callee stores depends on its secret pointer.
# secret: f:arg0[:]

function f
    sub rsp, 24
    mov qword ptr [rsp], 0
    movzx eax, byte ptr [rdi]
    and eax, 7
    lea rdi, [rsp + rax]
    call g
    movzx eax, byte ptr [rsp + 3]
    mov r11b, [r8 + rax]                    #! load
    add rsp, 24
    ret
endf

private g
    mov byte ptr [rdi], 1                   #! store
    ret
endf
