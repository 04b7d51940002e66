# So they do through an addition and a variable rotation.
# has: 1 vpaddd, 1 vprolvd
    lea rbx, [rip + fixed_rotated]
    mov eax, 0
    .irp n, 0, 1, 2, 3
    mov ecx, edi
    shr ecx, 8 * \n
    and ecx, 255
    xor eax, [rbx + 4 * rcx + 1024 * \n]
    .endr
    add eax, [rsi]
    mov ecx, [rsi + 4]
    rol eax, cl
    mov edi, 0
    .irp n, 0, 1, 2, 3
    mov ecx, eax
    shr ecx, 8 * \n
    and ecx, 255
    xor edi, [rbx + 4 * rcx + 1024 * \n]
    .endr
    mov ecx, 0
    cmp ecx, ecx
