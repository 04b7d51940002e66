# A store through a global pointer reaches what another entry point aimed it at.
# secret: f:arg0[:]
# functions: aim
# functions: g

function f
    movzx eax, byte ptr [rdi]
    mov rcx, [rip + pointer]
    mov [rcx], al
    ret
endf

function aim
    lea rax, [rip + buffer]
    mov [rip + pointer], rax
    ret
endf

function g
    movzx eax, byte ptr [rip + buffer]
    mov r11b, [r8 + rax]                    #! load
    ret
endf

.bss
pointer: .zero 8
buffer: .zero 64
