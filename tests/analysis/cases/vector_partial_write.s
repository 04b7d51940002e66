# A scalar vector instruction keeps the other lanes.
# secret: f:arg0[:]

function f
    movdqu xmm0, [rdi]
    movsd xmm0, xmm1
    cvtsi2ss xmm0, esi
    movlps xmm0, [rdx]
    pextrb eax, xmm0, 12
    mov r11b, [r8 + rax]                    #! load
    vmovdqu8 zmm2, [rdi]
    vmovdqu8 zmm2{k1}, [rdx]
    vpextrb eax, xmm2, 0
    mov r11b, [r8 + rax]                    #! load
    ret
endf
