# The last two elements cannot be one word, since the second would meet the bits of the first in the OR.
# has: 3 to_scalar
    lea rbx, [rip + fixed_disjoint]
    movzx ecx, dil
    shr edi, 8
    movzx edx, dil
    shr edi, 8
    movzx edi, dil
    mov r8d, [rbx + 4 * rcx]
    mov eax, [rbx + 4 * rdx]
    mov edx, [rbx + 4 * rdi + 1024]
    or edx, r8d
    xor eax, edx
    mov edx, 0
    mov edi, 0
    mov ecx, 0
    cmp ecx, ecx
