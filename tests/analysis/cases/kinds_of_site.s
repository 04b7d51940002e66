# A secret address, condition or division operand is a site; secret data is not.
# secret: f:arg0[:]

function f
    movzx ecx, byte ptr [rdi]
    mov [r8], cl
    imul eax, ecx
    mov byte ptr [r8 + rcx], 0              #! store
    add [r8 + rcx], dl                      #! store
    prefetcht0 [r8 + rcx]                   #! load
    xor edx, edx
    div ecx                                 #! division
    jrcxz 1f                                #! branch
    nop
1:
    ret
endf
