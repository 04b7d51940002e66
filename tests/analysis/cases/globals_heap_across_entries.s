# A secret on the heap behind a global pointer is secret in another entry point.
# secret: f:arg0[:]
# functions: g

function f
    push rbx
    movzx ebx, byte ptr [rdi]
    mov edi, 8
    call malloc@PLT
    mov [rax], bl
    mov [rip + pointer], rax
    pop rbx
    ret
endf

function g
    mov rax, [rip + pointer]
    movzx eax, byte ptr [rax]
    mov r11b, [r8 + rax]                    #! load
    ret
endf

.bss
pointer: .zero 8
