# A callee hands an import the vector arguments that it was given.
# An unknown import may also store them behind any pointer that it gets.
# secret: f:arg0[:]

function f
    movsd xmm0, [rdi]                       #! unanalysed "leaves in arg1"
    xor edi, edi
    jmp g
endf

function g
    jmp [rip + exp@GOTPCREL]                #! call "the import exp"
endf
