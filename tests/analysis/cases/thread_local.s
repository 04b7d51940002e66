# Taint passes through thread-local storage.
# secret: f:arg0[:]

function f
    movzx eax, byte ptr [rdi]
    mov fs:[-16], al
    mov rcx, fs:[0]
    movzx eax, byte ptr [rcx - 16]
    mov r11b, [r8 + rax]                    #! load
    ret
endf
