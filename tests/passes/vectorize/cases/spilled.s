# Indices are followed through stack slots.
# has: 1 to_vector
    lea rbx, [rip + fixed_rotated]
    mov eax, 0
    .irp n, 0, 1, 2, 3
    mov ecx, edi
    shr ecx, 8 * \n
    and ecx, 255
    xor eax, [rbx + 4 * rcx + 1024 * \n]
    .endr
    mov [rsp - 8], eax
    mov edi, 0
    .irp n, 0, 1, 2, 3
    movzx ecx, byte ptr [rsp - 8 + \n]
    xor edi, [rbx + 4 * rcx + 1024 * \n]
    .endr
    mov ecx, 0
    cmp ecx, ecx
