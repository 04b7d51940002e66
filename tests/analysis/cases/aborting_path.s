# A leak on a path that can only abort is listed, as is the branch to it.
# secret: f:arg0[:]
# assumes: ABORTING_PATHS

function f
    movzx eax, byte ptr [rdi]
    test eax, eax
    jz 1f
    ret
1:
    movzx eax, byte ptr [rdi]
    mov r11b, [r8 + rax]
    call abort@PLT
endf
