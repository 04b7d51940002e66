# A store of unknown extent is taken to miss spill slots, and that is listed.
# secret: f:arg0[:]
# assumes: MISSED_SLOTS spill slots

function f
    mov [rsp - 8], rdx
    movzx eax, byte ptr [rdi]
    mov [rsp + rsi - 64], al
    movzx eax, byte ptr [rsp - 60]
    mov r11b, [r8 + rax]                    #! load
    mov rax, [rsp - 8]
    mov r11b, [r8 + rax]
    ret
endf
