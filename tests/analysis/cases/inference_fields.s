# Pointer fields are public and listed, and so are count and mode fields that the file sets. Key bytes are not.
# functions: f
# assumes: PUBLIC_FIELD arg0[0:4]
# assumes: PUBLIC_FIELD arg0[4:8]
# assumes: PUBLIC_FIELD arg0[8:16]

function f
    cmp dword ptr [rdi + 4], 0
    je 2f
    mov ecx, [rdi]
    mov rdx, [rdi + 8]
1:
    movzx eax, byte ptr [rdx]
    mov r11b, [r8 + rax]                    #! load
    movzx eax, byte ptr [rdi + 16]
    mov r11b, [r8 + rax]                    #! load
    inc rdx
    dec ecx
    jnz 1b
2:
    ret
endf

function setup
    mov [rdi], esi
    mov dword ptr [rdi + 4], 1
    ret
endf
