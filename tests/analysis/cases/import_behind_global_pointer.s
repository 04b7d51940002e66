# An unknown import reaches the global that a global pointer starts at.
# secret: f:arg0[:]

function f
    movzx eax, byte ptr [rdi]
    mov [rip + buffer], al
    xor eax, eax
    mov rdi, [rip + pointer]
    call other@PLT                          #! call
    ret
endf

.data
buffer: .zero 64
pointer: .quad buffer
