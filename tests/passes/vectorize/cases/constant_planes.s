# A plane with one value is not stored.
# has: 2 vpermt2d
    lea rbx, [rip + fixed_flagged]
    .irp n, 0, 1, 2, 3
    mov ecx, edi
    shr ecx, 8 * \n
    and ecx, 255
    xor eax, [rbx + 4 * rcx + 1024 * \n]
    .endr
    mov ecx, 0
    cmp ecx, ecx
