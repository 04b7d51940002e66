# A plain store can hand an object to another thread or a signal handler. So whatever the real path stores to shared
# bytes is watched. An allocation that it points into becomes shared, and so does all that this one points into. If any
# of those pointers is to the stack, the call gives up.

.set ESCAPING, 1                # in place of an allocation's writable bytes, until its contents have been watched

#   in:       rax, the value, or zero as a decoy
#   clobbers: rax
adaptive_watch:
    call adaptive_mark_escape
    jc 1f
    ret
1:  push r10
    push r9
2:  mov r10d, dword ptr [r15 + ALLOCATED]
3:  sub r10d, 16
    cmp r10d, FIRST_ALLOCATION
    jb 5f
    cmp dword ptr [r15 + r10 + WRITABLE], ESCAPING
    jne 3b
    mov dword ptr [r15 + r10 + WRITABLE], 0
    mov r9d, dword ptr [r15 + r10 + READABLE]
    and r9d, -8
4:  sub r9d, 8
    jb 2b
    mov rax, qword ptr [r15 + r10 + BASE]
    mov rax, qword ptr [rax + r9]
    call adaptive_mark_escape
    jmp 4b
5:  pop r9
    pop r10
    ret

# Its branches go the same way for all values that are no such pointer.
#   in:       rax
#   out:      the carry, if an allocation was marked
#   clobbers: rax
adaptive_mark_escape:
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
1:  push r10
    mov r10d, dword ptr [r15 + ALLOCATED]
2:  sub r10d, 16
    cmp r10d, STACK
    je 3f
    mov eax, dword ptr [r15 + r10 + WRITABLE]
    add rax, qword ptr [r15 + r10 + BASE]
    sub rax, qword ptr [r15 + WATCHED]
    push r9
    mov r9d, dword ptr [r15 + r10 + WRITABLE]
    cmp r9, rax
    pop r9
    jb 2b
    cmp dword ptr [r15 + r10 + WRITABLE], 0
    je 2b
    mov dword ptr [r15 + r10 + WRITABLE], ESCAPING
    stc
3:  pop r10
    ret

# The same as `adaptive_watch` for the source of a copy.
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
