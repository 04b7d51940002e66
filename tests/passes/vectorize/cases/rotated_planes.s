# Four tables that are rotations of one another are swept as one.
# has: 8 vpermt2d
# method: one sweep for 4
    lea rbx, [rip + fixed_rotated]
    .irp n, 0, 1, 2, 3
    mov ecx, edi
    shr ecx, 8 * \n
    and ecx, 255
    xor eax, [rbx + 4 * rcx + 1024 * \n]
    .endr
    mov ecx, 0
    cmp ecx, ecx
