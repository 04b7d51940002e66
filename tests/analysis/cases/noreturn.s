# Nothing runs after a call that never returns.
# secret: f:arg0[:]

function f
    movzx eax, byte ptr [rdi]
    test esi, esi
    jz 1f
    call g
    mov r11b, [r8 + rax]
1:
    ret
endf

private g
    xor edi, edi
    call exit@PLT
endf
