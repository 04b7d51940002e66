# Taint passes through a save area.
# secret: f:arg0[:]

function f
    sub rsp, 520
    movdqu xmm3, [rdi]
    fxsave [rsp]
    pxor xmm3, xmm3
    fxrstor [rsp]
    pextrb eax, xmm3, 0
    mov r11b, [r8 + rax]                    #! load
    add rsp, 520
    ret
endf
