# A global pointer leads to the global that it starts at.
# secret: f:arg0[:]

function f
    movzx eax, byte ptr [rdi]
    mov [rip + buffer], al
    mov rax, [rip + pointer]
    movzx eax, byte ptr [rax]
    mov r11b, [r8 + rax]                    #! load
    ret
endf

.data
pointer: .quad buffer
buffer: .zero 64
