# An index of unknown range reaches the last byte of the segment.
# secret: f:arg0[:]

function f
    movzx eax, byte ptr [rdi]
    mov [rip + buffer + 63], al
    lea rax, [rip + buffer]
    movzx eax, byte ptr [rax + rsi]
    mov r11b, [r8 + rax]                    #! load
    ret
endf

.bss
buffer: .zero 64
