# The table is as long as the loosest guard on any path to it allows.
# secret: f:arg0[:]

function f
    mov esi, esi
    test edx, edx
    jz 3f
    cmp esi, 2
    jbe 4f
    ret
3:
    cmp esi, 1
    ja 2f
4:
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
table: .long 2b - table, 2b - table, 1b - table
