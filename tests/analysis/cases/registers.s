# Taint follows moves and arithmetic, and ends where a register is overwritten.
# secret: f:arg0[:]

function f
    movzx eax, byte ptr [rdi]
    lea ecx, [rax + rax * 2]
    mov r11b, [r8 + rcx]                    #! load size=766
    xchg rax, rdx
    mov r11b, [r8 + rax]
    mov r11b, [r8 + rdx]                    #! load size=256
    xor edx, edx
    mov r11b, [r8 + rdx]
    sub ecx, ecx
    mov r11b, [r8 + rcx]
    ret
endf
