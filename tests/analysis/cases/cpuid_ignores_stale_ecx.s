# What `cpuid` returns does not depend on a secret that was left in ecx.
# secret: f:arg3

function f
    push rbx
    mov eax, 1
    cpuid
    bt ecx, 25
    jc 1f
    nop
1:
    pop rbx
    ret
endf
