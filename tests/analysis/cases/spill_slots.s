# Each slot has its own taint and range, and a store replaces both.
# secret: f:arg0[:]

function f
    movzx eax, byte ptr [rdi]
    and eax, 15
    mov [rsp - 8], rax
    mov [rsp - 16], rsi
    mov rcx, [rsp - 16]
    mov r11b, [r8 + rcx]
    mov rcx, [rsp - 8]
    mov r11b, [r8 + rcx]                    #! load size=16
    mov [rsp - 8], rsi
    mov rcx, [rsp - 8]
    mov r11b, [r8 + rcx]
    ret
endf
