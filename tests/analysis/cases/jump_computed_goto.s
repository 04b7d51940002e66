# A function with no frame that jumps to one of its labels makes no tail call: its other registers stay in use.
# secret: f:arg0

function f
    mov eax, edi
    xor edi, edi
    jmp [rsi]                               #! call "targets are not all known"
.Lstep:
    mov al, [r8 + rax]
    ret
endf

.data
    .quad .Lstep
