# A copy of unknown length may fill a whole structure on the stack, with a field that the function had set.
# secret: f:arg0[:]

function f
    sub rsp, 40
    lea eax, [rdx + 2*rdx]
    mov [rsp + 16], eax
    mov rdx, rsi
    mov rsi, rdi
    mov rdi, rsp
    call memcpy@PLT
    cmp dword ptr [rsp + 16], 7
    jne 1f                                  #! branch
    mov eax, 1
1:  add rsp, 40
    ret
endf
