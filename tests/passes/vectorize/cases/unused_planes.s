# Nor is a plane that the program masks off.
# has: 2 vpermt2d
    lea rbx, [rip + fixed_rotated]
    movzx ecx, dil
    mov eax, [rbx + 4 * rcx]
    and eax, 0xff00
    shr edi, 24
    mov edi, [rbx + 4 * rdi + 1024]
    and edi, 0xff0000
    mov ecx, 0
    cmp ecx, ecx
