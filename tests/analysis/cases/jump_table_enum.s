# Nothing bounds the index, and past the table lies another function's. Only its own cases are followed.
# secret: f:arg0[:]
# assumes: SWITCH_RANGE

function f
    movzx esi, sil
    lea rcx, [rip + table]
    movsxd rax, dword ptr [rcx + rsi * 4]
    add rax, rcx
    jmp rax
1:
    ret
2:
    movzx eax, byte ptr [rdi]
    mov r11b, [r8 + rax]                    #! load
    ret
endf

function other
    lea rcx, [rip + next]
3:
    movzx eax, byte ptr [rdi]
    mov r11b, [r8 + rax]
    ret
endf

.section .rodata
table: .long 1b - table, 2b - table
next:
.rept 254
.long 3b - table
.endr
