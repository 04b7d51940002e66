# A store counts even if its range starts in read-only data.
# secret: f:arg0[:]

function f
    movzx eax, byte ptr [rdi]
    lea rcx, [rip + buffer + 63]
    sub rcx, rsi
    mov [rcx], al
    movzx eax, byte ptr [rip + buffer]
    mov r11b, [r8 + rax]                    #! load
    ret
endf

.bss
buffer: .zero 64
