# A write to al keeps the rest of rax.
# secret: f:arg0[:]

function f
    mov eax, [rdi]
    mov al, 1
    movzx ecx, al
    mov r11b, [r8 + rcx]
    movzx ecx, ah
    mov r11b, [r8 + rcx]                    #! load size=256
    xor eax, eax
    mov al, [rdi]
    mov r11b, [r8 + rax]                    #! load size=256
    ret
endf
