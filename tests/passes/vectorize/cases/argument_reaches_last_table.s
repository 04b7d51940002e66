# Only the last of the tables behind an argument may reach beyond its object.
# has: 1 ja, 16 vmovdqu8
# method: masked if it spans two pages
    .irp n, 0, 1, 2, 3
    mov ecx, edi
    shr ecx, 8 * \n
    and ecx, 255
    xor eax, [rsi + 4 * rcx + 1024 * \n]
    .endr
    mov ecx, 0
    cmp ecx, ecx
