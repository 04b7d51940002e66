# A secret in reach of an unknown callee remains.
# secret: f:arg0[:]

function f
    call rsi                                #! call "unknown pointer"
    ret
endf
