# memset of a known length clears taint; a secret length is a site.
# secret: f:arg0[:]

function f
    sub rsp, 24
    movzx eax, byte ptr [rdi]
    mov [rsp], rax
    mov [rsp + 8], rax
    mov rdi, rsp
    xor esi, esi
    mov edx, 8
    call memset@PLT
    mov rax, [rsp]
    mov r11b, [r8 + rax]
    mov rdi, rsp
    xor esi, esi
    mov rdx, [rsp + 8]
    call memset@PLT                         #! call
    add rsp, 24
    ret
endf
