# A recursion that walks along a secret is followed.
# secret: f:arg0[:]

function f
    movzx eax, byte ptr [rdi]
    mov r11b, [r8 + rax]                    #! load
    dec esi
    jz 1f
    inc rdi
    call f@PLT
1:
    ret
endf
