# If a secret branch chooses where a loop is entered, all that the loop changes is secret.
# secret: f:arg0[:]

function f
    xor eax, eax
    cmp byte ptr [rdi], 0
    je 2f                                   #! branch
1:
    inc eax
2:
    dec esi
    jnz 1b                                  #! branch
    mov r11b, [r8 + rax]                    #! load
    ret
endf
