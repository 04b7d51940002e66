# x % 200, by div.
# secret: f:arg0[:]

function f
    mov eax, [rdi]
    xor edx, edx
    mov ecx, 200
    div ecx                                 #! division
    mov r11b, [r8 + rdx]                    #! load size=200
    ret
endf
