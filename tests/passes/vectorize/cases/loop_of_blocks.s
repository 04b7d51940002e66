# So it does where the indices are cut in one block and used in the next.
# has: 1 to_vector
# loop has: 0 to_vector
    lea rbx, [rip + fixed_rotated]
    mov edx, 5
7:
    movzx r8d, dil
    shr edi, 24
    dec edx
    jz 8f
    mov edi, [rbx + 4 * rdi]
    xor edi, [rbx + 4 * r8 + 1024]
    jmp 7b
8:
    mov ecx, 0
    cmp ecx, ecx
