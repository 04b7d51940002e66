# An index is taken not to lead back to declared bytes before its base, and that is listed.
# assumes: FORWARD_INDEX arg0[16:]
# secret: f:arg0[0:8]

function f
    neg rsi
    movzx eax, byte ptr [rdi + rsi + 16]
    mov r11b, [r8 + rax]
    ret
endf
