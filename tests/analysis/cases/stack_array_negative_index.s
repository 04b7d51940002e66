# An index of unknown range is taken not to reach backwards, and that is listed.
# secret: f:arg0[:]
# assumes: FORWARD_INDEX

function f
    mov rax, [rdi]
    mov [rsp - 32], rax
    neg rsi
    movzx eax, byte ptr [rsp + rsi - 24]
    mov r11b, [r8 + rax]
    ret
endf
