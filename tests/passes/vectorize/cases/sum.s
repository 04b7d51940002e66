# Elements that are only ever XORed together leave the vector as one word, and their index arithmetic goes.
# has: 1 to_scalar, 1 to_vector, 0 shr
    lea rbx, [rip + fixed_rotated]
    .irp n, 0, 1, 2, 3
    mov ecx, edi
    shr ecx, 8 * \n
    and ecx, 255
    xor eax, [rbx + 4 * rcx + 1024 * \n]
    .endr
    mov ecx, 0
    cmp ecx, ecx
