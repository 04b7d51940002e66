# Secrets pass into and out of calls and tail calls.
# secret: f:arg0[:]

function f
    call g
    mov r11b, [r8 + rax]                    #! load
    mov r11b, [r8 + rsi]
    mov esi, eax
    jmp h
endf

private g
    movzx eax, byte ptr [rdi]
    ret
endf

function h
    mov r11b, [r8 + rsi]                    #! load
    ret
endf
