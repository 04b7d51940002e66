# One callee returns a secret to one call and a public value to the next.
# secret: f:arg0[:]

function f
    movzx edi, byte ptr [rdi]
    call g
    mov r11b, [r8 + rax]                    #! load
    mov edi, esi
    call g
    mov r11b, [r8 + rax]
    ret
endf

private g
    lea eax, [rdi + 1]
    ret
endf
