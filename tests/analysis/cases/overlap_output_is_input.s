# Data that is read after a secret was stored through another argument may be that secret.
# secret: f:arg0[:]
# secret: g:arg0
# secret: h:arg0
# secret: i:arg0
# public: i:arg2[:]

function f
    movzx eax, byte ptr [rdx + 1]
    mov r11b, [r8 + rax]
    movzx eax, byte ptr [rdi]
    mov [rsi], ax
    movzx eax, byte ptr [rdx]
    mov r11b, [r8 + rax]                    #! load
    movzx eax, byte ptr [rdx + 2]
    mov r11b, [r8 + rax]
    ret
endf

# The same in a callee. A structure's scalars stay public.
function g
    call copy_and_look
    ret
endf

private copy_and_look
    mov [rsi + r9], dil
    movzx eax, byte ptr [rdx + r9]
    mov r11b, [r8 + rax]                    #! load
    cmp dword ptr [rcx], 10
    je 1f
    cmp byte ptr [rcx + 4], 0
    je 1f
    nop
1:
    ret
endf

# A caller passes two places in one buffer of its own.
function h
    sub rsp, 40
    mov rsi, rsp
    lea rdx, [rsp + 1]
    call shifted
    add rsp, 40
    ret
endf

private shifted
    mov ecx, ecx
    mov [rsi + rcx + 8], dil
    movzx eax, byte ptr [rdx + rcx]
    mov r11b, [r8 + rax]                    #! load
    ret
endf

function i
    mov [rsi], dil
    movzx eax, byte ptr [rdx]
    mov r11b, [r8 + rax]
    ret
endf
