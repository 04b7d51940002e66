# A recursive call with a secret in reach remains.
# secret: f:arg0[:]

function f
    movzx eax, byte ptr [rdi]
    mov r11b, [r8 + rax]                    #! load
    dec esi
    jz 1f
    inc rdi
    call f@PLT                              #! call "is recursive"
1:
    ret
endf
