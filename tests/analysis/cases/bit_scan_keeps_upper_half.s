# Given zero, a 32-bit bit scan keeps all of its destination.
# secret: f:arg0[:]

function f
    mov rax, [rdi]
    bsf eax, esi
    shr rax, 56
    mov r11b, [r8 + rax]                    #! load size=256
    ret
endf
