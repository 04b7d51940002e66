# An index with constant high bits.
# has: 16 vpermt2d
    lea rbx, [rip + open_unrelated]
    movzx ecx, dil
    shr edi, 24
    add ecx, 512
    add edi, 256
    mov eax, [rbx + 4 * rcx]
    add eax, [rbx + 4 * rdi]
    mov ecx, 0
    cmp ecx, ecx
