# Tables with no bits in common lie on top of one another, and an OR of them is a XOR.
# has: 2 vpermt2d, 1 to_scalar
    lea rbx, [rip + fixed_disjoint]
    mov eax, 0
    .irp n, 0, 1, 2, 3
    mov ecx, edi
    shr ecx, 8 * \n
    and ecx, 63
    or eax, [rbx + 4 * rcx + 1024 * \n]
    .endr
    mov ecx, 0
    cmp ecx, ecx
