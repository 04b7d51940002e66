# The library for which the files of this folder were written. The test fixes its addresses when it links it.
.intel_syntax noprefix
.section .note.GNU-stack, "", @progbits

.macro function name
.p2align 4
.globl \name
.type \name, @function
\name:
.cfi_startproc
.endm

.macro end name
ret
.cfi_endproc
.size \name, . - \name
.endm

.text
function substitute  # (bytes, count)
    lea rdx, [rip + table]
1:  movzx eax, byte ptr [rdi]
    and eax, 15
    movzx eax, byte ptr [rdx + rax]
    mov [rdi], al
    inc rdi
    dec rsi
    jnz 1b
end substitute

function chase  # (index, array): nothing bounds the address, so the site remains
    mov rax, [rdi]
    mov eax, [rsi + rax * 4]
end chase

.section .rodata
table: .byte 12, 5, 6, 11, 9, 0, 10, 13, 3, 14, 15, 8, 4, 7, 1, 2

.section .top, "aw", @nobits
.zero 8
