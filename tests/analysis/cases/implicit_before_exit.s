# A callee that may exit still taints what its secret branch set.
# secret: f:arg0[:]

function f
    call g
    mov r11b, [r8 + rax]                    #! load
    ret
endf

private g
    xor eax, eax
    cmp byte ptr [rdi], 1
    jb 1f                                   #! branch
    mov eax, 1
    test esi, esi
    jz 1f
    xor edi, edi
    call exit@PLT
1:
    ret
endf
