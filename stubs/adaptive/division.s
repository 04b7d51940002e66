# Division in a fixed number of steps. Only the real path can raise SIGFPE.
#   in:       rdx:rax, the dividend; r11, the divisor; for 32 bits, the low halves of those
#   out:      rax, the quotient; rdx, the remainder
#   clobbers: r8 to r12

# Raise it if the carry is set.
.macro refuse_quotient
    sbb r8d, r8d
    cmp r13d, 1
    sbb r9d, r9d
    test r8d, r9d
    jnz adaptive_overflow
.endm

adaptive_overflow:
    xor eax, eax
    xor edx, edx
    div eax
    ud2

adaptive_div64:
    cmp rdx, r11
    cmc
    refuse_quotient
    mov r8, rdx
    mov r9, rax
    divide_wide_secret r8, r9, r11, r10
    ret

adaptive_div32:
    mov r11d, r11d
    cmp edx, r11d
    cmc
    refuse_quotient
    shl rdx, 32
    mov eax, eax
    or rax, rdx
    xor edx, edx
    jmp adaptive_div64

adaptive_idiv64:
    mov r12, rdx
    sar r12, 63
    xor rax, r12
    xor rdx, r12
    sub rax, r12
    sbb rdx, r12
    mov r10, r11
    sar r10, 63
    divide_sign r11, r10
    xor r10, r12
    mov qword ptr [r15 + SPARE], r10
    call adaptive_div64
    mov r10, qword ptr [r15 + SPARE]
    mov r8, 0x7fffffffffffffff
    sub r8, r10
    cmp r8, rax
    refuse_quotient
    divide_sign rax, r10
    divide_sign rdx, r12
    ret

adaptive_idiv32:
    movsxd r11, r11d
    shl rdx, 32
    mov eax, eax
    or rax, rdx
    cqo
    call adaptive_idiv64
    movsxd r8, eax
    sub r8, rax
    neg r8
    refuse_quotient
    mov eax, eax
    mov edx, edx
    ret
