# The schedule holds an address as an offset from an anchor, since objects move from one call to the next. An anchor has
# a base, and says how many bytes from there this call knows to be readable and writable. A sweep stays within those, or
# within pages that real accesses of this call have used. So a wrong anchor costs time and hiding, and never a fault.
#
# An anchor is named by its offset in the table. Those before FIRST_SHARED are the call's own: no one else writes there.
# An allocation that has escaped has no writable bytes, which sends its stores the way of shared ones.

.set BASE, ANCHORS
.set READABLE, ANCHORS + 8
.set WRITABLE, ANCHORS + 12

.set STACK, 16                  # zero is no anchor
.set FIRST_ALLOCATION, 32
.set FIRST_SHARED, FIRST_ALLOCATION + 16 * 80
.set FILE_START, FIRST_SHARED   # the first and the last run of the file's pages
.set FILE_END, FILE_START + 16
.set STACK_ARGUMENTS, FILE_END + 16
.set FIRST_THREAD, STACK_ARGUMENTS + 16
.set FIRST_ARGUMENT, FIRST_THREAD + 16 * 4
.set FIRST_LOADED, FIRST_ARGUMENT + 16 * 6
.set LAST_ANCHOR, CALLERS - ANCHORS - 16

.set FIELDS, 16                 # in a root's record, a dword for each loaded anchor: its holder << 16 | the offset there
.set STACK_REACH, 1 << 30
.set FARTHEST, 1 << 24          # from an anchor
.set SEARCHED, 512              # the bytes of an object in which a pointer to another is sought
.set MOST_CLAIMED, 32 << 10

#   in:       rsi and edx, the root's stack arguments
#   clobbers: rax
adaptive_first_anchors:
    mov qword ptr [r15 + OWN_START], -1
    mov qword ptr [r15 + OWN_STOP], 0
    mov byte ptr [r15 + NEXT_ALLOCATION], 0
    mov byte ptr [r15 + NEXT_PAGE], 0
    mov dword ptr [r15 + ALLOCATED], FIRST_ALLOCATION
    lea rax, [r15 - STACK_REACH]
    mov qword ptr [r15 + STACK + BASE], rax
    mov dword ptr [r15 + STACK + READABLE], STACK_REACH
    mov dword ptr [r15 + STACK + WRITABLE], STACK_REACH
    lea rax, [rip + file + FIRST_RUN]
    mov qword ptr [r15 + FILE_START + BASE], rax
    mov dword ptr [r15 + FILE_START + READABLE], FIRST_RUN_BYTES
    lea rax, [rip + file + LAST_RUN]
    mov qword ptr [r15 + FILE_END + BASE], rax
    mov dword ptr [r15 + FILE_END + READABLE], LAST_RUN_BYTES
    mov qword ptr [r15 + STACK_ARGUMENTS + BASE], rsi
    mov dword ptr [r15 + STACK_ARGUMENTS + READABLE], edx
    .set place, FIRST_ARGUMENT
  .irp number, 7, 6, 2, 1, 8, 9
    mov rax, qword ptr [r15 + REGISTERS + 8 * \number]
    mov qword ptr [r15 + place + BASE], rax
    .set place, place + 16
  .endr
    ret

# After an allocator has returned REQUEST bytes. It takes the first anchor that is free or has escaped, and failing
# that, each of the last sixteen in turn.
#   clobbers: rax, rcx, rdx
adaptive_note_allocation:
    mov rax, qword ptr [r15 + REGISTERS]
    mov rdx, qword ptr [r15 + REQUEST]
    test rax, rax
    jz 2f
    cmp rdx, FARTHEST
    ja 2f
    mov ecx, FIRST_ALLOCATION - 16
1:  add ecx, 16
    cmp ecx, FIRST_SHARED
    je 3f
    cmp dword ptr [r15 + rcx + WRITABLE], 0
    jne 1b
4:  mov qword ptr [r15 + rcx + BASE], rax
    mov dword ptr [r15 + rcx + READABLE], edx
    mov dword ptr [r15 + rcx + WRITABLE], edx
    lea rdx, [rax + rdx + 1]
    cmp rax, qword ptr [r15 + OWN_START]
    cmova rax, qword ptr [r15 + OWN_START]
    mov qword ptr [r15 + OWN_START], rax
    cmp rdx, qword ptr [r15 + OWN_STOP]
    cmovb rdx, qword ptr [r15 + OWN_STOP]
    mov qword ptr [r15 + OWN_STOP], rdx
    cmp ecx, dword ptr [r15 + ALLOCATED]
    jb 2f
    add ecx, 16
    mov dword ptr [r15 + ALLOCATED], ecx
2:  ret
3:  add byte ptr [r15 + NEXT_ALLOCATION], 16
    movzx ecx, byte ptr [r15 + NEXT_ALLOCATION]
    add ecx, FIRST_SHARED - 256
    jmp 4b

# Before the program frees its first argument. If that is not the call's own, any page may go with it.
#   clobbers: rax, rcx
adaptive_note_release:
    mov rax, qword ptr [r15 + REGISTERS + 8 * 7]
    test rax, rax
    jz 3f
    mov ecx, dword ptr [r15 + ALLOCATED]
1:  sub ecx, 16
    cmp ecx, FIRST_ALLOCATION
    jb 2f
    cmp qword ptr [r15 + rcx + BASE], rax
    jne 1b
    mov qword ptr [r15 + rcx + BASE], 0
    mov qword ptr [r15 + rcx + READABLE], 0
    ret
2:  mov dword ptr [r15 + PAGE_COUNT], 0
    mov ecx, LAST_ANCHOR
4:  mov qword ptr [r15 + rcx + READABLE], 0
    sub ecx, 16
    cmp ecx, FIRST_THREAD
    jae 4b
    mov dword ptr [r15 + FILE_START + READABLE], FIRST_RUN_BYTES
    mov dword ptr [r15 + FILE_END + READABLE], LAST_RUN_BYTES
    mov dword ptr [r15 + FILE_START + WRITABLE], 0
    mov dword ptr [r15 + FILE_END + WRITABLE], 0
3:  ret

# After the C library has returned the address of thread-local data.
#   clobbers: rax, rcx
adaptive_note_thread_data:
    mov rax, qword ptr [r15 + REGISTERS]
    mov ecx, FIRST_THREAD
1:  cmp qword ptr [r15 + rcx + BASE], rax
    je 3f
    cmp qword ptr [r15 + rcx + BASE], 0
    je 2f
    add ecx, 16
    cmp ecx, FIRST_ARGUMENT
    jb 1b
    ret
2:  mov qword ptr [r15 + rcx + BASE], rax
3:  ret

# Whether a real access has used a page.
#   in:       rsi, the page; ebp, one for a store
#   out:      the carry; ecx, the page's place in the list, or the list's length
#   clobbers: rax
adaptive_page_is_known:
    xor ecx, ecx
1:  cmp ecx, dword ptr [r15 + PAGE_COUNT]
    jae 2f
    mov rax, qword ptr [r15 + 8 * rcx + PAGES]
    xor rax, rsi
    add ecx, 1
    cmp rax, 1
    ja 1b
    sub ecx, 1
    add eax, 1
    cmp ebp, eax
2:  ret

# Bring a shared anchor up to date: load its base if its holder can be read, and raise its limits over the known pages.
#   in:       r8, the anchor
#   clobbers: rax, rcx, rsi, rdi
adaptive_refresh:
    cmp r8d, FIRST_SHARED
    jb 4f
    cmp r8d, FIRST_LOADED
    jb 1f
    cmp qword ptr [r15 + r8 + BASE], 0
    jne 1f
    lea eax, [r8 - FIRST_LOADED]
    shr eax, 2
    add rax, qword ptr [r15 + ROOT]
    mov eax, dword ptr [rax + FIELDS]
    test eax, eax
    jz 4f
    push r8
    push rax
    shr eax, 16
    mov r8d, eax
    call adaptive_refresh
    mov edi, r8d
    pop rax
    pop r8
    movzx eax, ax
    lea ecx, [rax + 8]
    cmp ecx, dword ptr [r15 + rdi + READABLE]
    ja 4f
    add rax, qword ptr [r15 + rdi + BASE]
    mov rax, qword ptr [rax]
    mov qword ptr [r15 + r8 + BASE], rax
1:  push rbp
    lea rdi, [r15 + r8]
    mov ebp, 1
2:  mov esi, dword ptr [rdi + 4 * rbp + READABLE]
    add rsi, qword ptr [rdi + BASE]
    and rsi, -4096
    call adaptive_page_is_known
    jnc 3f
    add rsi, 4096
    sub rsi, qword ptr [rdi + BASE]
    mov dword ptr [rdi + 4 * rbp + READABLE], esi
    jmp 2b
3:  sub ebp, 1
    jz 2b
    pop rbp
4:  ret

# Whether a sweep may use some bytes that lie past their anchor's limit.
#   in:       r8, the anchor; r9, the offset of the last byte; eax, twice their number, plus one for a store
#   out:      the carry
adaptive_may_use:
    cmp r8d, FIRST_SHARED
    jb 3f
    call adaptive_hold
    mov ebp, eax
    and ebp, 1
    shr eax, 1
    lea r11, [r9 + 1]
    sub r11, rax
    call adaptive_refresh
    lea rax, [r15 + r8]
    cmp r9d, dword ptr [rax + 4 * rbp + READABLE]
    jb 2f
    mov rsi, qword ptr [rax + BASE]
    add r9, rsi
    add rsi, r11
    and rsi, -4096
1:  call adaptive_page_is_known
    jnc 2f
    add rsi, 4096
    cmp r9, rsi
    jae 1b
2:  jmp adaptive_release
3:  cmp r9d, dword ptr [r15 + r8 + READABLE]
    ret

# Find some bytes in the stack or an allocation of the call's own.
#   in:       r12, the first; r9, their number
#   out:      the carry, if they are; then r8, the anchor, and r11, the offset
#   clobbers: rax
adaptive_find_own:
    mov r8d, dword ptr [r15 + ALLOCATED]
1:  sub r8d, 16
    cmp r8d, STACK
    ja 2f
    jb 3f
    cmp r12, rsp
    jb 3f
2:  mov r11, r12
    sub r11, qword ptr [r15 + r8 + BASE]
    mov eax, dword ptr [r15 + r8 + READABLE]
    sub rax, r9
    jb 1b
    cmp rax, r11
    jb 1b
    stc
    ret
3:  clc
    ret

# Note the pages of an access that the real path is about to make. If the list is full, its last 32 are reused.
#   in:       r12, its first byte; r9, their number; ebp, one for a store
#   out:      edx, nonzero if one was new
#   clobbers: rax, rcx, rsi, rdi, r8, r11
adaptive_claim:
    xor edx, edx
    cmp r9, MOST_CLAIMED
    ja 3f
    call adaptive_find_own
    jc 3f
    lea rdi, [r12 + r9 - 1]
    or rdi, 4095
    mov rsi, r12
    and rsi, -4096
1:  call adaptive_page_is_known
    jc 2f
    cmp ecx, MOST_PAGES
    jb 4f
    add byte ptr [r15 + NEXT_PAGE], 8
    movzx ecx, byte ptr [r15 + NEXT_PAGE]
    shr ecx, 3
    add ecx, MOST_PAGES - 32
4:  lea rax, [rsi + rbp]
    mov qword ptr [r15 + 8 * rcx + PAGES], rax
    lea edx, [rcx + 1]
    cmp ecx, dword ptr [r15 + PAGE_COUNT]
    jb 2f
    mov dword ptr [r15 + PAGE_COUNT], edx
2:  add rsi, 4096
    jc 3f
    cmp rsi, rdi
    jb 1b
3:  ret

# Choose an anchor for some bytes: the nearest below them, or a new one if an anchor's object points nearer.
#   in:       r12, the first; r9, their number
#   out:      the carry, if there is one; then r8, the anchor, and r11, the offset
#   clobbers: rax, rbx, rcx, rdx, rsi, rdi
adaptive_locate:
    cmp r9, FARTHEST
    jae 6f
    call adaptive_find_own
    jc 7f
    mov ebx, FARTHEST           # the least cost so far
    xor edx, edx                # its anchor, or its field
    mov r8d, FIRST_SHARED
1:  call adaptive_refresh
    mov rsi, qword ptr [r15 + r8 + BASE]
    mov rax, r12
    sub rax, rsi
    cmp rax, rbx
    cmovb rbx, rax
    cmovb edx, r8d
    cmp r8d, STACK_ARGUMENTS
    jb 3f
    xor ecx, ecx
2:  lea eax, [rcx + 8]
    cmp eax, dword ptr [r15 + r8 + READABLE]
    ja 3f
    imul edi, r8d, 1 << 16
    or edi, ecx
    mov rax, r12
    sub rax, qword ptr [rsi + rcx]
    lea r11, [8 * rcx + 8]      # a later field is less likely to be part of the object
    add rax, r11
    cmovc rax, rbx
    cmp rax, rbx
    cmovb rbx, rax
    cmovb edx, edi
    add ecx, 8
    cmp ecx, SEARCHED
    jb 2b
3:  add r8d, 16
    cmp r8d, LAST_ANCHOR
    jbe 1b
    mov r8d, edx
    test edx, edx
    jz 6f
    cmp edx, LAST_ANCHOR
    jbe 5f
    mov rsi, qword ptr [r15 + ROOT]
    mov r8d, FIRST_LOADED - 16
4:  add r8d, 16
    add rsi, 4
    cmp r8d, LAST_ANCHOR
    ja 6f
    xor eax, eax
    lock cmpxchg dword ptr [rsi + FIELDS - 4], edx
    je 8f
    cmp eax, edx
    jne 4b
8:  mov qword ptr [r15 + r8 + BASE], 0      # the field may have changed since it was loaded
    mov qword ptr [r15 + r8 + READABLE], 0
    call adaptive_refresh
5:  mov r11, r12
    sub r11, qword ptr [r15 + r8 + BASE]
    cmp r11, FARTHEST
    ret
6:  clc
7:  ret
