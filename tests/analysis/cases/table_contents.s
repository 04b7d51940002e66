# The entries of a read-only table bound what is loaded from it.
# secret: f:arg0[:]

function f
    movzx eax, byte ptr [rdi]
    and eax, 3
    lea rcx, [rip + table]
    movzx eax, byte ptr [rcx + rax]         #! load size=4 evidence=readable
    mov r11b, [r8 + rax]                    #! load size=41
    ret
endf

.section .rodata
table: .byte 0, 40, 8, 16, 255
