# What is read through a pointer that could not be followed is secret.
# secret: f:arg0[:]

function f
    not rdi
    bswap rdi
    bswap rdi
    not rdi
    movzx eax, byte ptr [rdi]
    mov r11b, [r8 + rax]                    #! load
    ret
endf
