# An entry point's arguments are taken not to overlap, and that is listed.
# secret: f:arg0[:]
# assumes: DISTINCT_ARGUMENTS

function f
    movzx eax, byte ptr [rdi]
    mov [rsi], al
    movzx eax, byte ptr [rdx]
    mov r11b, [r8 + rax]
    ret
endf
