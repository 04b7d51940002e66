# State stays in a vector around a loop: the one word that enters does so before it.
# has: 1 to_vector, 8 vpermt2d
# loop has: 0 to_vector
    lea rbx, [rip + fixed_rotated]
    mov edx, 5
7:
    mov eax, [rsi]
    .irp n, 0, 1, 2, 3
    mov ecx, edi
    shr ecx, 8 * \n
    and ecx, 255
    xor eax, [rbx + 4 * rcx + 1024 * \n]
    .endr
    mov edi, eax
    dec edx
    jnz 7b
    mov ecx, 0
    cmp ecx, ecx
