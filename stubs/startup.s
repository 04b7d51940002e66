# require_avx512 message, message_end
#
# Falls through if the CPU has AVX-512 F, BW, DQ, VL and CD, and BMI2, and the kernel saves their state.
# Otherwise writes the message to standard error and exits with status 127. It runs before the C library is
# ready, so it uses no relocation and no import, and nothing beyond baseline x86-64.
#
# Inputs:   message, message_end: labels around the text
# Outputs:  none
# Clobbers: the flags, and 32 bytes below rsp
.macro require_avx512 message, message_end
    push rax
    push rbx
    push rcx
    push rdx

    xor eax, eax
    cpuid
    cmp eax, 7                          # the highest leaf
    jb .Lunsupported\@

    mov eax, 1
    cpuid
    bt ecx, 27                          # OSXSAVE, without which xgetbv faults
    jnc .Lunsupported\@

    xor ecx, ecx
    xgetbv
    not eax                             # a bit is set <=> the kernel does not save that state
    test eax, 0xe6                      # xmm, ymm, masks, upper halves of zmm0-15, zmm16-31
    jnz .Lunsupported\@

    mov eax, 7
    xor ecx, ecx
    cpuid
    not ebx                             # a bit is set <=> the feature is missing
    test ebx, 0xd0030100                # VL (31), BW (30), CD (28), DQ (17), F (16), BMI2 (8)
    jz .Lsupported\@

.Lunsupported\@:
    mov edi, 2
    lea rsi, [rip + \message]
    lea rdx, [rip + \message_end]
    sub rdx, rsi
    mov eax, 1                          # write
    syscall
    mov edi, 127                        # as the loader does for a library that it cannot load
    mov eax, 231                        # exit_group
    syscall
    ud2

.Lsupported\@:
    pop rdx
    pop rcx
    pop rbx
    pop rax
.endm
