# A function past the budget remains, and the rest goes on.
# secret: f:arg0[:]
# secret: g:arg0[:]
# budget: 20

function f
    movzx eax, byte ptr [rdi]
    mov r11b, [r8 + rax]                    #! load
    call g@PLT                              #! call "past the analysis budget"
    ret
endf

function g
    nop                                     #! unanalysed "past the analysis budget"
    .fill 30, 1, 0x90
    ret
endf
