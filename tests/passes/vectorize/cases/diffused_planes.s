# Eight planes that are linear in one byte take a tree for that byte alone.
# has: 2 vpermt2d
    lea rbx, [rip + fixed_diffused]
    .irp n, 0, 1, 2, 3
    mov ecx, edi
    shr ecx, 8 * \n
    and ecx, 255
    xor rax, [rbx + 8 * rcx + 2048 * \n]
    .endr
    mov ecx, 0
    cmp ecx, ecx
