# A plain store can hand an object to another thread or a signal handler. So whatever the real path stores to shared
# bytes is watched. If it points among the allocations, all of those become shared, since each may lead to the others.
# If it points to the stack, or one of those does, the call gives up.

#   in:       rax, the value, or zero as a decoy
#   clobbers: rax
adaptive_watch:
    mov qword ptr [r15 + WATCHED], rax
    cmp rax, rsp
    cmovb rax, r15
    cmp rax, r15
    jb adaptive_give_up
    mov rax, qword ptr [r15 + WATCHED]
    cmp rax, qword ptr [r15 + OWN_START]
    cmovb rax, qword ptr [r15 + OWN_STOP]
    cmp rax, qword ptr [r15 + OWN_STOP]
    jb 1f
    ret
1:  mov qword ptr [r15 + OWN_START], -1
    mov qword ptr [r15 + OWN_STOP], 0
    mov qword ptr [r15 + WATCHED], rcx
    push r10
    mov r10d, dword ptr [r15 + ALLOCATED]
2:  sub r10d, 16
    cmp r10d, FIRST_ALLOCATION
    jb 4f
    mov ecx, dword ptr [r15 + r10 + WRITABLE]
    mov dword ptr [r15 + r10 + WRITABLE], 0
    and ecx, -8
3:  sub ecx, 8
    jb 2b
    mov rax, qword ptr [r15 + r10 + BASE]
    mov rax, qword ptr [rax + rcx]
    cmp rax, rsp
    cmovb rax, r15
    cmp rax, r15
    jae 3b
    call adaptive_give_up
4:  pop r10
    mov rcx, qword ptr [r15 + WATCHED]
    ret

# The same for the source of a copy.
#   in:       r12, the source; rbp, the bytes that may be read; rcx, those that are really copied
#   clobbers: rax, rbx
adaptive_watch_all:
    mov ebx, 8
    jmp 2f
1:  xor eax, eax
    cmp rcx, rbx
    cmovae rax, qword ptr [r12 + rbx - 8]
    call adaptive_watch
    add rbx, 8
2:  cmp rbx, rbp
    jbe 1b
    ret

# Whether some bytes are the call's own, and have not escaped.
#   in:       r12, the first; r9, their number
#   out:      the carry
#   clobbers: rax, r8, r11
adaptive_is_private:
    call adaptive_find_own
    jnc 1f
    cmp r11d, dword ptr [r15 + r8 + WRITABLE]
1:  ret
