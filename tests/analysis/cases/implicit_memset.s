# A fill in a secret region taints what it fills.
# secret: f:arg0[:]

function f
    sub rsp, 72
    mov rbx, r8
    cmp byte ptr [rdi], 0
    je 1f                                   #! branch
    mov rdx, rsi
    mov rdi, rsp
    xor esi, esi
    call memset@PLT
1:
    movzx eax, byte ptr [rsp + 9]
    mov r11b, [rbx + rax]                   #! load
    add rsp, 72
    ret
endf
