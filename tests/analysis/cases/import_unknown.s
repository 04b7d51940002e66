# An unknown import is a site only if it can reach a secret.
# secret: f:arg0[:]

function f
    push rbx
    mov rbx, rdi
    xor edi, edi
    call first@PLT
    mov rdi, rbx
    call second@PLT                         #! call "the import second"
    pop rbx
    ret
endf
