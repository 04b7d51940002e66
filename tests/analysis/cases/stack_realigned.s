# Slots stay apart after the stack is realigned.
# secret: f:arg0[:]

function f
    push rbp
    mov rbp, rsp
    and rsp, -64
    sub rsp, 64
    movzx eax, byte ptr [rdi]
    mov [rsp], rax
    mov [rsp + 8], rsi
    mov rcx, [rsp + 8]
    mov r11b, [r8 + rcx]
    mov rcx, [rsp]
    mov r11b, [r8 + rcx]                    #! load size=256
    leave
    ret
endf
