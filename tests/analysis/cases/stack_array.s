# A store at a bounded index taints its array and nothing else.
# secret: f:arg0[:]

function f
    mov [rsp - 8], rdx
    and esi, 15
    movzx eax, byte ptr [rdi]
    mov [rsp + rsi - 32], al
    movzx eax, byte ptr [rsp - 20]
    mov r11b, [r8 + rax]                    #! load
    mov rax, [rsp - 8]
    mov r11b, [r8 + rax]
    ret
endf
