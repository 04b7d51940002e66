# The elements of one round become the indices of the next without leaving the vector.
# has: 1 to_vector
    lea rbx, [rip + fixed_rotated]
    mov eax, 0
    .irp n, 0, 1, 2, 3
    mov ecx, edi
    shr ecx, 8 * \n
    and ecx, 255
    xor eax, [rbx + 4 * rcx + 1024 * \n]
    .endr
    xor eax, [rsi]
    mov edi, 0
    .irp n, 0, 1, 2, 3
    mov ecx, eax
    shr ecx, 8 * \n
    and ecx, 255
    xor edi, [rbx + 4 * rcx + 1024 * \n]
    .endr
    mov ecx, 0
    cmp ecx, ecx
