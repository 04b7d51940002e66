# A callee hands an import the vector arguments that it was given.
# secret: f:arg0[:]

function f
    movsd xmm0, [rdi]
    xor edi, edi
    jmp g
endf

function g
    jmp [rip + exp@GOTPCREL]                #! call "the import exp"
endf
