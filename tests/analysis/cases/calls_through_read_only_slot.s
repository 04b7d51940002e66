# A call through a read-only slot is a direct one, so it is known not to return. One through a variable may.
# secret: f:arg0[:]

function f
    movzx eax, byte ptr [rdi]
    mov r12, r8
    mov ebx, eax
    test esi, esi
    jz 1f
    call [rip + fixed]
    mov r11b, [r12 + rbx]
1:
    test edx, edx
    jz 2f
    call [rip + variable]
    mov r11b, [r12 + rbx]                   #! load
2:
    ret
endf

private g
    ud2
endf

private h
    ret
endf

.section .data.rel.ro, "aw"
fixed: .quad g
.data
variable: .quad h
