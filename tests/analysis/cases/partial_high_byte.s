# A write to ah keeps al.
# secret: f:arg0[:]

function f
    mov eax, esi
    mov ah, [rdi]
    movzx ecx, al
    mov r11b, [r8 + rcx]
    movzx ecx, ah
    mov r11b, [r8 + rcx]                    #! load size=256
    ret
endf
