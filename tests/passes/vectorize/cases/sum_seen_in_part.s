# A partial sum that is stored must be exact, so there are two sums.
# has: 2 to_scalar
    lea rbx, [rip + fixed_rotated]
    .irp n, 0, 1
    mov ecx, edi
    shr ecx, 8 * \n
    and ecx, 255
    xor eax, [rbx + 4 * rcx + 1024 * \n]
    .endr
    mov [rsp - 8], eax
    shr edi, 16
    .irp n, 0, 1
    mov ecx, edi
    shr ecx, 8 * \n
    and ecx, 255
    xor eax, [rbx + 4 * rcx + 1024 * \n]
    .endr
    mov ecx, 0
    cmp ecx, ecx
