# An instruction that VEX cannot lift passes taint from all it reads to all it writes.
# secret: f:arg0[:]

function f
    movzx eax, byte ptr [rdi]
    vpbroadcastd zmm20, eax
    vpternlogd zmm21, zmm20, zmm22, 0x96
    vpmovb2m k1, zmm21
    kmovb ecx, k1
    mov r11b, [r8 + rcx]                    #! load
    crc32 edx, al
    mov r11b, [r8 + rdx]                    #! load
    lock xadd [rsi], eax
    movzx ecx, byte ptr [rsi]
    mov r11b, [r8 + rcx]                    #! load
    movzx eax, byte ptr [rdi]
    mov rbx, r8
    xlatb                                   #! load
    ret
endf
