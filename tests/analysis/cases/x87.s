# Taint passes through the x87 stack.
# secret: f:arg0[:]

function f
    fild dword ptr [rdi]
    fistp dword ptr [rsp - 8]
    movzx eax, byte ptr [rsp - 8]
    mov r11b, [r8 + rax]                    #! load
    ret
endf
