# The x87 status word holds the result of a comparison.
# secret: f:arg0[:]

function f
    fld dword ptr [rdi]
    ftst
    fnstsw ax
    movzx eax, ah
    mov r11b, [r8 + rax]                    #! load
    ret
endf
