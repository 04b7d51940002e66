# A switch on a secret is a load and a branch, and what its cases set is secret.
# secret: f:arg0[:]

function f
    movzx eax, byte ptr [rdi]
    and eax, 1
    lea rcx, [rip + table]
    movsxd rax, dword ptr [rcx + rax * 4]   #! load
    add rax, rcx
    mov edx, 1
    jmp rax                                 #! branch
1:
    mov edx, 2
2:
    mov r11b, [r8 + rdx]                    #! load
    ret
endf

.section .rodata
table: .long 2b - table, 1b - table
