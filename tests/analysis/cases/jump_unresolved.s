# A jump with unknown targets remains if any register holds a secret.
# secret: f:arg0[:]

function f
    movdqu xmm12, [rdi]
    xor edi, edi
    push rbx
    xor rsi, rdx
    jmp rsi                                 #! call "targets are not all known"
endf
