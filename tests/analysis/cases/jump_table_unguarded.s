# A table of byte offsets with no comparison, which angr does not resolve.
# secret: f:arg0[:]

function f
    popcnt esi, esi
    and esi, 2
    lea rcx, [rip + table]
    add rcx, rsi
    movzx eax, byte ptr [rcx]
    lea rcx, [rip + 1f]
    add rax, rcx
    jmp rax
1:
    ret
2:
    movzx eax, byte ptr [rdi]
    mov r11b, [r8 + rax]                    #! load
    ret
endf

.section .rodata
table: .byte 0, 0, 2b - 1b
