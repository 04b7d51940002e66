# Arguments count six registers, then the stack.
# secret: f:arg1
# secret: f:arg7

function f
    movzx eax, sil
    mov r11b, [r8 + rax]                    #! load
    movzx eax, dl
    mov r11b, [r8 + rax]
    movzx eax, byte ptr [rsp + 8]
    mov r11b, [r8 + rax]
    movzx eax, byte ptr [rsp + 16]
    mov r11b, [r8 + rax]                    #! load
    ret
endf
