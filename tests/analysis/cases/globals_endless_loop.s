# A secret that an entry point stores in a loop that never ends is secret in the others.
# secret: f:arg0[:]
# functions: g

function f
1:
    movzx eax, byte ptr [rdi]
    mov [rip + key], al
    jmp 1b
endf

function g
    movzx eax, byte ptr [rip + key]
    mov r11b, [r8 + rax]                    #! load
    ret
endf

.bss
key: .zero 8
