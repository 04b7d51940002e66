# The length of a secret string is secret.
# secret: f:arg0[:]

function f
    call strlen@PLT                         #! call strlen
    mov rcx, rax
    mov r11b, [rbx + rcx]                   #! load
    ret
endf
