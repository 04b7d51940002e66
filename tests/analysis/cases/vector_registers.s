# Taint passes through vector registers, and zeroing ends it.
# secret: f:arg0[:]

function f
    movdqu xmm0, [rdi]
    pshufb xmm1, xmm0
    pextrb eax, xmm1, 3
    mov r11b, [r8 + rax]                    #! load size=256
    pxor xmm1, xmm1
    movd eax, xmm1
    mov r11b, [r8 + rax]
    movq xmm2, rsi
    punpcklqdq xmm2, xmm0
    movq rax, xmm2
    mov r11b, [r8 + rax]
    ptest xmm0, xmm0
    jz 1f                                   #! branch
    nop
1:
    ret
endf
