# A copy of unknown length may run into a field that holds only its default. A counter's slot is no such field.
# secret: f:arg1[:]

function f
    push rbx
    sub rsp, 48
    mov rbx, r8
    mov dword ptr [rsp + 24], 0
    mov dword ptr [rsp + 32], 0
    mov dword ptr [rsp + 40], 10
    mov rdi, rsp
    call memcpy@PLT
    mov eax, [rsp + 24]
    test eax, eax
    jz 1f                                   #! branch
    nop
1:
    mov eax, [rsp + 32]
    mov r11b, [rbx + rax]
    inc eax
    mov [rsp + 32], eax
    cmp eax, [rsp + 40]
    jb 1b
    add rsp, 48
    pop rbx
    ret
endf
