# The secret only gets to the load in the second call.
# secret: f:arg0

function f
    mov [rip + key], edi
    xor edi, edi
    call g
    ret
endf

private g
    mov eax, [rip + older]
    mov r11b, [r8 + rax]                    #! load
    mov eax, [rip + key]
    mov [rip + older], eax
    dec esi
    jz 1f
    call g
1:
    ret
endf

.bss
key: .zero 4
older: .zero 4
