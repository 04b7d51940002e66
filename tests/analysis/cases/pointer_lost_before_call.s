# The same holds where a callee adds an index to that pointer.
# secret: f:arg0[:]

function f
    bswap rdi
    bswap rdi
    and esi, 15
    jmp g
endf

function g
    movzx eax, byte ptr [rdi + rsi]
    mov r11b, [r8 + rax]                    #! load
    ret
endf
