# The rounds do not settle on a walk down a list, so the call remains.
# secret: f:arg1

function f
    test rdi, rdi
    jz 1f
    mov [rdi + 8], esi
    mov rdi, [rdi]
    call f@PLT                              #! call "is recursive"
1:
    ret
endf
