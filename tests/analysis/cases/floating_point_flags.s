# The exception flags depend on all that was computed before, in callees and across imports too.
# secret: f:arg0[:]
# secret: g:arg0[:]

function f
    push rbx
    mov rbx, r8
    stmxcsr [rsp - 4]
    movzx eax, byte ptr [rsp - 4]
    mov r11b, [rbx + rax]
    call square
    call getpid@PLT
    stmxcsr [rsp - 4]
    movzx eax, byte ptr [rsp - 4]
    mov r11b, [rbx + rax]                   #! load
    pop rbx
    ret
endf

private square
    movss xmm8, [rdi]
    mulss xmm8, xmm8
    ret
endf

function g
    push rbx
    fld dword ptr [rdi]
    fmul st, st
    fstp st
    mov edi, 8
    call fetestexcept@PLT
    test eax, eax
    jz 1f                                   #! branch
    nop
1:
    pop rbx
    ret
endf
