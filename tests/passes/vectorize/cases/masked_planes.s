# Sixteen planes that are masks of two are swept as two.
# has: 4 vpermt2d
    lea rbx, [rip + fixed_masks]
    .irp n, 0, 1, 2, 3
    mov ecx, edi
    shr ecx, 8 * \n
    and ecx, 255
    xor eax, [rbx + 4 * rcx + 1024 * \n]
    .endr
    mov ecx, 0
    cmp ecx, ecx
