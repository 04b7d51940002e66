# Tables with nothing in common share only their masks.
# has: 32 vpermt2d, 3 vptestmd
    lea rbx, [rip + fixed_unrelated]
    .irp n, 0, 1, 2, 3
    mov ecx, edi
    shr ecx, 8 * \n
    and ecx, 255
    xor eax, [rbx + 4 * rcx + 1024 * \n]
    .endr
    mov ecx, 0
    cmp ecx, ecx
