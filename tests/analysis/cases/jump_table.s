# Every case of a switch is analysed.
# secret: f:arg0[:]

function f
    cmp esi, 1
    ja 2f
    mov esi, esi
    lea rcx, [rip + table]
    movsxd rax, dword ptr [rcx + rsi * 4]
    add rax, rcx
    jmp rax
1:
    movzx eax, byte ptr [rdi]
    mov r11b, [r8 + rax]                    #! load
2:
    ret
endf

.section .rodata
table: .long 2b - table, 1b - table
