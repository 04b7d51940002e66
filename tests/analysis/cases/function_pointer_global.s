# A global function pointer keeps its target, and that is listed.
# secret: f:arg0[:]
# assumes: FUNCTION_POINTERS

function f
    call [rip + pointer]
    ret
endf

private g
    movzx eax, byte ptr [rdi]
    mov r11b, [r8 + rax]                    #! load
    ret
endf

.data
pointer: .quad g
