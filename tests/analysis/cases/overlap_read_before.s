# A field that was read before any store stays public, also when a copy of it is read back later.
# secret: f:arg1[:]

function f
    mov eax, [rdi]
    movzx ecx, byte ptr [r8 + rax]
    mov [rdi + 16], eax
    mov ecx, [rsi]
    mov [rdx], ecx
    and ecx, 15
    movzx ecx, byte ptr [rdi + rcx + 16]    #! load
    ret
endf
