# Tables in place that start within a cache line take one more load each, so that none spans two lines.
# has: 36 vmovdqu32, 1 vpcmpgtd
    lea rbx, [rip + open_rotated]
    .irp n, 0, 1, 2, 3
    mov ecx, edi
    shr ecx, 8 * \n
    and ecx, 255
    xor eax, [rbx + 4 * rcx + 1024 * \n]
    .endr
    mov ecx, 0
    cmp ecx, ecx
