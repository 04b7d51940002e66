# A read of the stack arguments at a variable offset may meet any of them.
# secret: f:arg7

function f
    and esi, 15
    movzx eax, byte ptr [rsp + rsi + 8]
    mov r11b, [r8 + rax]                    #! load
    ret
endf
