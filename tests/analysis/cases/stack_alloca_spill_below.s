# An index that may be negative stays in its array, and misses what is pushed below that.
# secret: f:arg0

function f
    push rbp
    mov rbp, rsp
    and rdx, -16
    sub rsp, rdx
    mov rax, rsp
    push rsi
    imul rcx, r9
    add [rax + rcx], dil
    pop rsi
    mov r11b, [r8 + rsi]
    leave
    ret
endf
