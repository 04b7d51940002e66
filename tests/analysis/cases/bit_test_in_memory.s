# A secret bit number is a secret address.
# secret: f:arg0[:]

function f
    movzx eax, byte ptr [rdi]
    bt [rsi], eax                           #! load
    ret
endf
