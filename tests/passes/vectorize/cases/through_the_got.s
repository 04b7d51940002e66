# An exported table is copied behind a comparison, with a sweep in place for one that is interposed.
# has: 40 vpermt2d, 1 jne
# method: if the pointer leads there
    mov rbx, [rip + shared_rotated@GOTPCREL]
    .irp n, 0, 1, 2, 3
    mov ecx, edi
    shr ecx, 8 * \n
    and ecx, 255
    xor eax, [rbx + 4 * rcx + 1024 * \n]
    .endr
    mov ecx, 0
    cmp ecx, ecx
