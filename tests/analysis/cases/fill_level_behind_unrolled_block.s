# The second block of an unrolled loop is not sure to be stored, so it misses the count behind a one-block buffer.
# secret: f:arg1[:]
# assumes: MISSED_SLOTS

private copy
    and ecx, 32
    add rdi, rcx
.Lagain:
    movups xmm0, [rsi]
    movups [rdi], xmm0
    cmp rdx, 16
    jbe .Ldone
    movups xmm0, [rsi + 16]
    movups [rdi + 16], xmm0
    add rsi, 32
    add rdi, 32
    sub rdx, 32
    ja .Lagain
.Ldone:
    ret
endf

function f
    push rbx
    mov rbx, rdi
    mov dword ptr [rbx + 16], 0
    call copy
    mov eax, [rbx + 16]
    xor byte ptr [rbx + rax], 1
    inc eax
    mov [rbx + 16], eax
    movzx eax, byte ptr [rbx + 3]
    mov al, [r8 + rax]                      #! load
    pop rbx
    ret
endf
