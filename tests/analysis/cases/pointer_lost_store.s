# A secret stored through a lost pointer is listed.
# secret: f:arg0[:]
# assumes: LOST_STORE

function f
    movzx eax, byte ptr [rdi]
    xor rsi, rcx
    mov [rsi], al
    ret
endf
