# What runs when a hardened file is loaded. That is before the C library is ready, so it calls no import, and uses
# nothing beyond baseline x86-64 until `cpuid` has shown more.
#
# A level is 0 for sse2, 1 for avx2 and 2 for avx512.

# The highest level that the CPU has and whose registers the kernel saves. Level 1 takes AVX and AVX2, and level 2
# also AVX-512 F, BW, DQ, VL and CD, and BMI2.
#   in:       nothing
#   out:      eax
#   clobbers: the flags, and 32 bytes below rsp
.macro cpu_level
    push rbx
    push rcx
    push rdx
    push rsi
    xor esi, esi

    xor eax, eax
    cpuid
    cmp eax, 7                          # the highest leaf
    jb .Lknown\@

    mov eax, 1
    cpuid
    not ecx                             # from here on, a bit is set <=> the feature or state is missing
    test ecx, 0x18000000                # AVX (28), and OSXSAVE (27), without which xgetbv faults
    jnz .Lknown\@

    mov eax, 7
    xor ecx, ecx
    cpuid
    not ebx
    xor ecx, ecx
    xgetbv
    not eax

    test eax, 0x06                      # xmm, ymm
    jnz .Lknown\@
    test ebx, 0x20                      # AVX2 (5)
    jnz .Lknown\@
    inc esi

    test eax, 0xe0                      # masks, upper halves of zmm0-15, zmm16-31
    jnz .Lknown\@
    test ebx, 0xd0030100                # VL (31), BW (30), CD (28), DQ (17), F (16), BMI2 (8)
    jnz .Lknown\@
    inc esi

.Lknown\@:
    mov eax, esi
    pop rsi
    pop rdx
    pop rcx
    pop rbx
.endm

# Fall through at \level or above. Otherwise write a message to standard error and exit with status 127.
#   in:       \message and \message_end, labels around the text
#   out:      nothing
#   clobbers: the flags, and 40 bytes below rsp
.macro require_level level, message, message_end
    push rax
    cpu_level
    cmp eax, \level
    pop rax
    jae .Lsupported\@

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
.endm

# Note whether ymm registers are all that there is, so that `vzeroupper` clears nothing that AVX2 code cannot see.
#   in:       nothing
#   out:      the byte at \no_zmm becomes 1 if the CPU has AVX2 and the kernel has not enabled zmm registers
#   clobbers: the flags, and 40 bytes below rsp
.macro note_no_zmm no_zmm
    push rax
    cpu_level
    test eax, eax
    jz .Lnoted\@
    push rcx
    push rdx
    xor ecx, ecx
    xgetbv
    pop rdx
    pop rcx
    test eax, 0x40                      # upper halves of zmm0-15
    setz byte ptr [rip + \no_zmm]
.Lnoted\@:
    pop rax
.endm

# Note what to compute tables with. Neither AES-NI nor GFNI is in a target, and code that runs earlier sweeps them.
#   in:       the bytes at \aes and \gfni, which are 0 if that may not be used
#   out:      the byte at \has_aes becomes 1 for AES-NI, and 2 for GFNI as well
#   clobbers: the flags, and 40 bytes below rsp
.macro note_aes has_aes, aes, gfni
  .irp register, rax, rbx, rcx, rdx, rsi
    push \register
  .endr
    mov eax, 1
    cpuid
    shr ecx, 25
    cmp byte ptr [rip + \aes], 0
    setne al
    and al, cl
    mov esi, eax

    xor eax, eax
    cpuid
    cmp eax, 7                          # the highest leaf
    jb .Lnoted\@
    cmp byte ptr [rip + \gfni], 0
    je .Lnoted\@
    mov eax, 7
    xor ecx, ecx
    cpuid
    test ch, 1                          # GFNI (8)
    setnz cl
    shl esi, cl
.Lnoted\@:
    mov byte ptr [rip + \has_aes], sil
  .irp register, rsi, rdx, rcx, rbx, rax
    pop \register
  .endr
.endm

# Choose the best variant that the CPU has and the limit allows. The choice only ever rises from zero, the lowest
# variant, so code that runs earlier, or meanwhile in another thread, is safe.
#   in:       the byte at \limit, a level; \levels, those of all variants but the lowest, in rising order
#   out:      the byte at \choice, the variant's number from the lowest up
#   clobbers: the flags, and 40 bytes below rsp
.macro choose_variant choice, limit, levels:vararg
    push rax
    cpu_level
    .set .Lvariant, 0
  .irp level, \levels
    .set .Lvariant, .Lvariant + 1
    cmp eax, \level
    jb .Lchosen\@
    cmp byte ptr [rip + \limit], \level
    jb .Lchosen\@
    mov byte ptr [rip + \choice], offset .Lvariant
  .endr
.Lchosen\@:
    pop rax
.endm
