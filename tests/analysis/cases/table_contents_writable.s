# The entries of a writable table bound nothing.
# secret: f:arg0[:]

function f
    movzx eax, byte ptr [rdi]
    and eax, 3
    lea rcx, [rip + table]
    movzx eax, byte ptr [rcx + rax]         #! load size=4
    mov r11b, [r8 + rax]                    #! load size=256
    ret
endf

.data
table: .byte 0, 40, 8, 16
