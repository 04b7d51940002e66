# Hand-written code may return flags, so the instruction that sets them last stays.
# has: 1 shr
    lea rbx, [rip + fixed_bytes]
    movzx ecx, dil
    shr edi, 24
    movzx eax, byte ptr [rbx + rcx]
    movzx edi, byte ptr [rbx + rdi]
