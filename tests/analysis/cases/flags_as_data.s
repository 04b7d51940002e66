# Flags carry a secret into registers and through the stack.
# secret: f:arg0[:]

function f
    cmp byte ptr [rdi], 7
    lahf
    movzx ecx, ah
    mov r11b, [r8 + rcx]                    #! load
    pushfq
    xor edx, edx
    popfq
    sbb edx, edx
    movzx edx, dl
    mov r11b, [r8 + rdx]                    #! load
    movzx eax, byte ptr [rdi]
    bt eax, 3
    mov ecx, 0
    rcl ecx, 1
    mov r11b, [r8 + rcx]                    #! load
    ret
endf
