# A call through the file's own PLT is followed.
# secret: f:arg0[:]

function f
    movzx edi, byte ptr [rdi]
    call g@PLT
    mov r11b, [r8 + rax]                    #! load
    ret
endf

function g
    mov r11b, [r8 + rdi]                    #! load
    mov eax, edi
    ret
endf
