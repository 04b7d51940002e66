# A store to the table keeps two lookups apart.
# has: 16 vpermt2d
    lea rbx, [rip + open_unrelated]
    movzx ecx, dil
    mov eax, [rbx + 4 * rcx]
    mov edx, [rbx + 8]
    mov dword ptr [rbx + 8], 77
    xor eax, [rbx + 4 * rcx]
    mov [rbx + 8], edx
    mov ecx, 0
    cmp ecx, ecx
