# A secret that one entry point leaves in a global is secret in another.
# secret: f:arg0[:]
# functions: g

function f
    movzx eax, byte ptr [rdi]
    mov [rip + key], al
    ret
endf

function g
    movzx eax, byte ptr [rip + key]
    mov r11b, [r8 + rax]                    #! load
    movzx eax, byte ptr [rip + other]
    mov r11b, [r8 + rax]
    ret
endf

.bss
key: .zero 8
other: .zero 8
