# A table that is linear over GF(2) takes one permute for each nibble of the index.
# has: 0 vpermt2d, 4 vpermd
    lea rbx, [rip + fixed_linear]
    movzx ecx, dil
    mov eax, [rbx + 4 * rcx]
    movzx ecx, al
    mov eax, [rbx + 4 * rcx]
    mov ecx, 0
    cmp ecx, ecx
