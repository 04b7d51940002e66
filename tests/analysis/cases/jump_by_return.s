# A return to an address that the function stored is a jump with unknown targets.
# secret: f:arg0[:]

function f
    push rsi
    ret                                     #! call "targets are not all known"
endf
