# memcpy moves taint, and that is listed.
# secret: f:arg0[:]
# assumes: BLOCK_MOVES memcpy

function f
    sub rsp, 40
    mov qword ptr [rsp + 16], 0
    mov rsi, rdi
    mov rdi, rsp
    mov edx, 16
    call memcpy@PLT
    movzx eax, byte ptr [rsp + 15]
    mov r11b, [r8 + rax]                    #! load
    movzx eax, byte ptr [rsp + 16]
    mov r11b, [r8 + rax]
    add rsp, 40
    ret
endf
