# A legacy write to an xmm register keeps the upper half.
# secret: f:arg0[:]

function f
    vmovdqu ymm0, [rdi]
    pxor xmm0, xmm0
    vextracti128 xmm1, ymm0, 1
    vpextrb eax, xmm1, 0
    mov r11b, [r8 + rax]                    #! load
    ret
endf
