# A loop with a public count inside a secret region stays public.
# secret: f:arg0[:]

function f
    cmp byte ptr [rdi], 0
    je 2f                                   #! branch
    xor eax, eax
1:
    mov r11b, [r8 + rax]
    inc eax
    cmp eax, 16
    jb 1b
2:
    ret
endf
