# Two global pointers to one allocation lead to the same bytes.
# secret: f:arg0[:]
# functions: setup
# functions: g

function f
    movzx eax, byte ptr [rdi]
    mov rcx, [rip + one]
    mov [rcx], al
    ret
endf

function setup
    mov edi, 8
    call malloc@PLT
    mov [rip + one], rax
    mov [rip + two], rax
    ret
endf

function g
    mov rax, [rip + two]
    movzx eax, byte ptr [rax]
    mov r11b, [r8 + rax]                    #! load
    ret
endf

.bss
one: .zero 8
two: .zero 8
