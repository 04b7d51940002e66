# Two tables whose entries alternate are swept once in place.
# has: 16 vpermt2d
# method: in place, one sweep for 2
    lea rbx, [rip + open_qwords]
    movzx ecx, dil
    shr edi, 24
    mov eax, [rbx + 8 * rcx]
    add eax, [rbx + 8 * rdi + 4]
    mov ecx, 0
    cmp ecx, ecx
