# A slot that a loop with a secret exit counts in is secret after it.
# secret: f:arg0[:]

function f
    mov dword ptr [rsp - 8], 0
1:
    inc dword ptr [rsp - 8]
    inc rdi
    cmp byte ptr [rdi], 0
    jne 1b                                  #! branch
    movzx eax, byte ptr [rsp - 7]
    mov r11b, [r8 + rax]                    #! load
    ret
endf
