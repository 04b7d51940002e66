# A callee that stores through a pointer to a global reads it back by name.
# secret: f:arg0[:]

function f
    movzx esi, byte ptr [rdi]
    lea rdi, [rip + key]
    call g
    ret
endf

private g
    mov [rdi], sil
    movzx eax, byte ptr [rip + key]
    mov r11b, [r8 + rax]                    #! load
    ret
endf

.bss
key: .zero 8
