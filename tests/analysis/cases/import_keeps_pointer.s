# A secret stored in memory that an unknown import returned is followed.
# secret: f:arg0[:]

function f
    push rbx
    movzx ebx, byte ptr [rdi]
    xor edi, edi
    call other@PLT
    mov [rax], bl
    movzx eax, byte ptr [rax]
    mov r11b, [r8 + rax]                    #! load
    pop rbx
    ret
endf
