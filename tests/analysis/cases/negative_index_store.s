# A store at an index that an input decides may go backwards. One at a counter does not.
# secret: f:arg0
# secret: g:arg0

function f
    mov [rsi + rdx + 16], dil
    movzx eax, byte ptr [rsi + 3]
    mov r11b, [r8 + rax]                    #! load
    ret
endf

function g
    xor ecx, ecx
1:
    mov [rsi + rcx + 16], dil
    inc rcx
    cmp rcx, rdx
    jne 1b
    movzx eax, byte ptr [rsi + 3]
    mov r11b, [r8 + rax]
    ret
endf
