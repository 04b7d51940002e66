# A tail call passes the function's own stack arguments on.
# secret: f:arg6

function f
    jmp [rip + other@GOTPCREL]              #! call other
endf
