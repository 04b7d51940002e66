# Find out, when a hardened file is loaded, whether anyone but another thread could write to the process's memory.
#
# Only the kernel knows which bytes are shared, and a seccomp filter may forbid asking it. But memory becomes shared,
# and a handler is set, only by a system call. A module makes that through an import or by an instruction of its own, or
# it loads or generates code that does, which takes an import too. Whatever cannot be read here counts as sharing.

# The list of modules cannot change meanwhile, since it is read only if there is one thread.
#   in:       the qwords `single_threaded` and `r_debug`: the addresses of glibc's `__libc_single_threaded` and of the
#             loader's `_r_debug`, or zero; \own_calls, whether the file's own code makes system calls
#   out:      `unshared` becomes a copy of `single_threaded` if no module can share memory, and so does `unobserved`
#             if none can set a signal handler either. `single_threaded` becomes zero if one imports `clone`, whose
#             threads glibc does not count.
#   clobbers: the flags, and 88 bytes below rsp
.macro note_sharing own_calls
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
  .if \own_calls
    xor r11d, r11d
  .endif
.Lmodule\@:
    dynamic_address r8, 6               # DT_SYMTAB
    dynamic_address r9, 5               # DT_STRTAB
    check_imports 23, 2                 # DT_JMPREL, DT_PLTRELSZ
    check_imports 7, 8                  # DT_RELA, DT_RELASZ
    check_code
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
  # mmap, shmat, dlopen, dlmopen, dlsym, dlvsym, mprotect, pkey_mprotect
  .irp start, 0x6d6d6170, 0x73686d61, 0x646c6f70, 0x646c6d6f, 0x646c7379, 0x646c7673, 0x6d70726f, 0x706b6579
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

# Look for the bytes of `syscall` and `int 0x80` in a module's code, wherever they fall among its instructions.
# glibc's own modules and the kernel's are passed over, and so is the hardened file. Its ELF header is on the page of its
# hash table, unless a tool has moved that. Code of over 256 KiB is all but sure to have those bytes, and is not read.
#   in:       rbx, a `struct link_map`; r9, its names
#   out:      r11 becomes zero if it may make a system call
#   clobbers: rax, rcx, rdx, rsi, rdi, r8, r10, the flags
.macro check_code
    test r11, r11
    jz .Lchecked\@
    lea rax, [rip + file]
    cmp rax, qword ptr [rbx]            # l_addr
    je .Lchecked\@
    dynamic_value rsi, 14               # DT_SONAME
    add rsi, r9
  .irp name, libc.so.6, libm.so.6, ld-linux-x86-64.so.2, linux-vdso.so.1
    if_named \name, .Lchecked\@
  .endr
    dynamic_address r8, 0x6ffffef5      # DT_GNU_HASH
    cmp r8, qword ptr [rbx]
    jne .Lhashed\@
    dynamic_address r8, 4               # DT_HASH
    cmp r8, qword ptr [rbx]
    je .Lcalls\@
.Lhashed\@:
    and r8, -4096
    cmp dword ptr [r8], 0x464c457f
    jne .Lcalls\@
    movzx r10d, word ptr [r8 + 56]      # e_phnum
    imul r10d, r10d, 56
    mov rax, qword ptr [r8 + 32]        # e_phoff
    add r8, rax
    add rax, r10
    cmp rax, 4096
    ja .Lcalls\@
.Lsegment\@:
    sub r10, 56
    jb .Lchecked\@
    mov eax, dword ptr [r8 + r10 + 4]   # p_flags
    test al, 1                          # PF_X
    jz .Lsegment\@
    cmp eax, 5                          # with PF_R, and without PF_W, which an executable stack has too
    jne .Lcalls\@
    mov rsi, qword ptr [r8 + r10 + 16]  # p_vaddr
    add rsi, qword ptr [rbx]
    mov rcx, qword ptr [r8 + r10 + 32]  # p_filesz
    cmp rcx, 256 << 10
    ja .Lcalls\@
.Lbytes\@:
    dec rcx
    jle .Lsegment\@
    movzx eax, word ptr [rsi + rcx - 1]
    cmp eax, 0x050f
    je .Lcalls\@
    cmp eax, 0x80cd
    jne .Lbytes\@
.Lcalls\@:
    xor r11d, r11d
.Lchecked\@:
.endm

# Go to \label if a string is \name.
#   in:       rsi, the string
#   clobbers: rax, rdx, rdi, the flags
.macro if_named name, label
    lea rdi, [rip + .Lname\@]
    xor edx, edx
.Lletter\@:
    movzx eax, byte ptr [rdi + rdx]
    cmp al, byte ptr [rsi + rdx]
    jne .Lother\@
    inc edx
    test eax, eax
    jnz .Lletter\@
    jmp \label
.Lname\@:
    .asciz "\name"
.Lother\@:
.endm
