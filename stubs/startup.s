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

# Note whether to compute tables with AES-NI, which is in no target. Code that runs earlier sweeps them.
#   in:       the byte at \allowed
#   out:      the byte at \has_aes becomes 1 if that is not 0, and the CPU has the instructions
#   clobbers: the flags, and 32 bytes below rsp
.macro note_aes has_aes, allowed
  .irp register, rax, rbx, rcx, rdx
    push \register
  .endr
    mov eax, 1
    cpuid
    shr ecx, 25
    cmp byte ptr [rip + \allowed], 0
    setne al
    and al, cl
    mov byte ptr [rip + \has_aes], al
  .irp register, rdx, rcx, rbx, rax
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

# Find out whether anyone but another thread could write to the process's memory. Only the kernel knows which bytes are
# shared, and a seccomp filter may forbid asking it. But a module that maps memory, or loads another that could, imports
# a function to do so. The list of modules cannot change meanwhile, since it is read only if there is one thread.
#   in:       the qwords `single_threaded` and `r_debug`: the addresses of glibc's `__libc_single_threaded` and of the
#             loader's `_r_debug`, or zero
#   out:      `unshared` becomes a copy of `single_threaded` if no module has such an import, and so does `unobserved`
#             if none can set a signal handler either. `single_threaded` becomes zero if one imports `clone`, whose
#             threads glibc does not count.
#   clobbers: the flags, and 88 bytes below rsp
.macro note_sharing
  .irp register, rax, rbx, rcx, rdx, rsi, rdi, r8, r9, r10, r11, r12
    push \register
  .endr
    mov r11, qword ptr [rip + single_threaded]
    test r11, r11
    jz .Lnoted\@
    cmp byte ptr [r11], 0
    je .Lnoted\@
    mov r12, r11
    mov rbx, qword ptr [rip + r_debug]
    test rbx, rbx
    jz .Lnoted\@
    mov rbx, qword ptr [rbx + 8]        # r_map
    test rbx, rbx
    jz .Lnoted\@
.Lmodule\@:
    dynamic_address r8, 6               # DT_SYMTAB
    dynamic_address r9, 5               # DT_STRTAB
    check_imports 23, 2                 # DT_JMPREL, DT_PLTRELSZ
    check_imports 7, 8                  # DT_RELA, DT_RELASZ
    mov rbx, qword ptr [rbx + 24]       # l_next
    test rbx, rbx
    jnz .Lmodule\@
    mov qword ptr [rip + unshared], r11
    and r12, r11
    mov qword ptr [rip + unobserved], r12
.Lnoted\@:
  .irp register, r12, r11, r10, r9, r8, rdi, rsi, rdx, rcx, rbx, rax
    pop \register
  .endr
.endm

#   in:       rbx, a `struct link_map`
#   out:      \into, the value of the module's dynamic entry, or zero if it has none
#   clobbers: rax, the flags
.macro dynamic_value into, tag
    xor \into, \into
    mov rax, qword ptr [rbx + 16]       # l_ld
    test rax, rax
    jz .Lfound\@
.Lentry\@:
    cmp qword ptr [rax], 0
    je .Lfound\@
    add rax, 16
    cmp qword ptr [rax - 16], \tag
    jne .Lentry\@
    mov \into, qword ptr [rax - 8]
.Lfound\@:
.endm

# The same for an address, which the loader has relocated only if the entry is writable. `l_addr` is negative for a
# module that was linked for a higher address than it got.
.macro dynamic_address into, tag
    dynamic_value \into, \tag
    cmp \into, qword ptr [rbx]          # l_addr
    jge .Lrelocated\@
    add \into, qword ptr [rbx]
.Lrelocated\@:
.endm

# Go through the symbols of a table of relocations, by the first four letters of their names.
#   in:       rbx, a `struct link_map`; r8, its symbols; r9, their names
#   out:      r11 becomes zero if one can share memory, r12 if one can set a handler, and `single_threaded` if one can
#             make a thread
#   clobbers: rax, rcx, rdx, rsi, rdi, r10, the flags
.macro check_imports table, size
    dynamic_address rsi, \table
    dynamic_value rdi, \size
.Lnext\@:
    sub rdi, 24
    jb .Lchecked\@
    mov eax, dword ptr [rsi + rdi + 12] # the symbol's number
    test eax, eax
    jz .Lnext\@
    lea rax, [rax + 2 * rax]
    mov r10d, dword ptr [r8 + 8 * rax]  # st_name
    add r10, r9
    xor eax, eax
    xor edx, edx
  .irp n, 0, 1, 2, 3
    movzx ecx, byte ptr [r10 + \n]
    test ecx, ecx
    jz .Lnext\@
    shl edx, 8
    or edx, ecx
  .endr
  # mmap, shmat, dlopen, dlmopen, dlsym, dlvsym
  .irp start, 0x6d6d6170, 0x73686d61, 0x646c6f70, 0x646c6d6f, 0x646c7379, 0x646c7673
    cmp edx, \start
    je .Lshares\@
  .endr
    cmp edx, 0x73797363                 # syscall, which its fifth letter tells from sysconf
    jne .Lother\@
    cmp byte ptr [r10 + 4], 0x61
    je .Lshares\@
.Lother\@:
  # sigaction, signal, sigset, sigvec, ssignal, bsd_signal, sysv_signal, __sigaction, __sysv_signal
  .irp start, 0x73696761, 0x7369676e, 0x73696773, 0x73696776, 0x73736967, 0x6273645f, 0x73797376, 0x5f5f7369, 0x5f5f7379
    cmp edx, \start
    cmove r12, rax
  .endr
    cmp edx, 0x636c6f6e                 # clone
    jne .Lnext\@
    mov qword ptr [rip + single_threaded], 0
.Lshares\@:
    xor r11d, r11d
    jmp .Lnext\@
.Lchecked\@:
.endm
