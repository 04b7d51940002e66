# A store whose place a count decides is taken to miss that count, though its range covers it.
# functions: f
# assumes: PUBLIC_FIELD arg0[16:20]

function f
    mov eax, [rdi + 16]
    movzx eax, al
    mov cl, [rsi]
    mov [rdi + rax], cl
    inc dword ptr [rdi + 16]
    cmp dword ptr [rdi + 16], 15
    je 1f
    nop
1:
    ret
endf

function reset
    mov dword ptr [rdi + 16], 0
    ret
endf
