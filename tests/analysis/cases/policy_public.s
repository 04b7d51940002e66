# Bytes declared public override a wider secret.
# secret: f:arg0[:]
# public: f:arg0[0:4]

function f
    mov eax, [rdi]
    mov r11b, [r8 + rax]
    movzx eax, word ptr [rdi + 3]
    mov r11b, [r8 + rax]                    #! load
    ret
endf
