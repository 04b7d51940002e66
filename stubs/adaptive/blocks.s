# A fill or a copy is made at every place that the real path has ever used for it in this node, to the greatest length
# seen there, and changes only the bytes of the real one.
#
# Its slot links to a list of forms. A form has a target, a LINK, a length and a source. The target and the source are
# each a dword of offset and a word of anchor, and never change.

.set FORM_LENGTH, 12
.set FORM_SOURCE, 16
.set FORM_IS_ODD, 24            # a byte: 7 once a length was no multiple of 8
.set FORM_BYTES, 32

# The address of ebp bytes, if a sweep may use them. Otherwise go on to the next form.
#   out:      \into; r8, which is below FIRST_SHARED if they are private
#   clobbers: rax, r9
.macro resolve into, place, stores, otherwise
    movzx r8d, word ptr [r10 + \place + 4]
    mov \into\()d, dword ptr [r10 + \place]
    lea r9d, [\into + rbp - 1]
    cmp r9d, dword ptr [r15 + r8 + READABLE + 4 * \stores]
    jb 1f
    lea eax, [2 * rbp + \stores]
    call adaptive_may_use
    jnc \otherwise
    add \into, qword ptr [r15 + r8 + BASE]
    mov r8d, FIRST_SHARED
    jmp 2f
1:  add \into, qword ptr [r15 + r8 + BASE]
2:
.endm

# Go through the elements from offset rbx on, and change those below rcx.
#   in:       r11, the target; r12, the source, or for a fill the pattern; rbp, the length; r9, the step
#   clobbers: rax, rbx, r8, r14
.macro blend_elements size, copies, is_shared
4:
  .if \copies
    fetch r14, \size, r12+rbx
  .else
    mov r14, r12
    ror r12, 8 * \size % 64
  .endif
  .if \is_shared
    exchange_if \size, r11+rbx, r14, rbx, b, rcx
  .else
    fetch r8, \size, r11+rbx
    cmp rbx, rcx
    cmovb r8, r14
    sized mov, \size, r11+rbx, r8
  .endif
    add rbx, r9
    cmp rbx, rbp
    jb 4b
.endm

# The same with the step and the first offset still to be chosen. A copy to a higher address goes down.
#   in:       eax, the anchor of the target
.macro blend_all size, copies, done
    mov r9d, \size
  .if \copies
    mov r8, r11
    sub r8, r12
    cmp r8, rbp
    jae 1f
    lea rbx, [rbp - \size]
    neg r9
1:
  .endif
    mov qword ptr [r15 + NODE], r14
    cmp eax, FIRST_SHARED
    jae 2f
    blend_elements \size, \copies, 0
    jmp 3f
2:  blend_elements \size, \copies, 1
3:  mov r14, qword ptr [r15 + NODE]
    jmp \done
.endm

.macro blend_vectors copies
    vmovd xmm0, ecx
    vpbroadcastd ymm0, xmm0
    mov rax, 0x1c1814100c080400
    vmovq xmm1, rax
    vpmovzxbd ymm1, xmm1
    vpsubd ymm0, ymm0, ymm1     # in each dword, the real bytes from there on
    mov eax, 32
    vmovd xmm1, eax
    vpbroadcastd ymm1, xmm1
    vpxor xmm2, xmm2, xmm2
  .ifeq \copies
    vmovq xmm5, r12
    vpbroadcastq ymm5, xmm5
  .endif
    lea rax, [rbp - 32]
1:  vpcmpgtd ymm3, ymm0, ymm2
    vmovdqu ymm4, ymmword ptr [r11 + rbx]
  .if \copies
    vpblendvb ymm4, ymm4, ymmword ptr [r12 + rbx], ymm3
  .else
    vpblendvb ymm4, ymm4, ymm5, ymm3
  .endif
    vmovdqu ymmword ptr [r11 + rbx], ymm4
    vpsubd ymm0, ymm0, ymm1
    add rbx, 32
    cmp rbx, rax
    jbe 1b
    vzeroupper
.endm

#   in:       rdi, the target; rsi, the source or eight bytes of the pattern; rdx, the length; r10, the slot
#   clobbers: all general registers but r13 to r15, and xmm0-5
.macro block name, copies
.p2align 4
adaptive_\name:
    xor eax, eax
    test r13d, r13d
    cmovnz rdx, rax             # it becomes zero once the work is done
    mov qword ptr [r15 + SPARE + 24], r10
.Lnext\@:
    mov eax, dword ptr [r10 + LINK]
    test eax, eax
    jz .Lend\@
    cmp byte ptr [r15 + LEARNING], 0
    je .Lend\@
    add r10, rax
    mov ebp, dword ptr [r10 + FORM_LENGTH]
  .if \copies
    resolve r12, FORM_SOURCE, 0, .Lnext\@
  .else
    mov r12, rsi
  .endif
    resolve r11, 0, 1, .Lnext\@
    movzx r9d, byte ptr [r10 + FORM_IS_ODD]
    mov eax, ebp
    and eax, 7
    neg eax
    sbb eax, eax
    or r9d, eax
    and r9d, 7
    mov ecx, r9d
    xor ecx, 7
    and ecx, edx
    mov rax, r11
    xor rax, rdi
    or rcx, rax
    mov rax, r12
    xor rax, rsi
    or rcx, rax
    cmp rbp, rdx
    sbb rax, rax
    or rax, rcx
    neg rax
    sbb rax, rax                # all ones unless this is the real one
    mov rcx, rdx
    and rdx, rax
    sub rcx, rdx
    cmp r8d, FIRST_SHARED
    jb .Lown\@
  .if \copies
    call adaptive_watch_all
  .endif
    xor ebx, ebx
    or r9d, r11d
    test r9b, 7
    jnz .Lbytes\@
.Lwords\@:
    mov eax, r8d
    blend_all 8, \copies, .Lnext\@
.Lbytes\@:
    mov eax, r8d
    blend_all 1, \copies, .Lnext\@
.Lown\@:
    xor ebx, ebx
    test r9d, r9d
    jnz .Lbytes\@
  .if HAS_AVX2
    cmp ebp, 32
    jb .Lwords\@
    .if \copies
      mov rax, r11
      sub rax, r12
      cmp rax, rbp
      jb .Lwords\@
    .endif
    blend_vectors \copies
    cmp rbx, rbp
    je .Lnext\@
  .endif
    jmp .Lwords\@
.Lend\@:
    test rdx, rdx
    jz .Ldone\@
    mov r10, qword ptr [r15 + SPARE + 24]
    mov eax, \copies
    call adaptive_missed_block
    jc .Lnext\@
  .if \copies
    mov rax, rdi
    sub rax, rsi
    cmp rax, rdx
    jae adaptive_copy_upwards
1:  movzx eax, byte ptr [rsi + rdx - 1]
    mov byte ptr [rdi + rdx - 1], al
    sub rdx, 1
    jnz 1b
  .else
1:  mov byte ptr [rdi], sil
    ror rsi, 8
    add rdi, 1
    sub rdx, 1
    jnz 1b
  .endif
.Ldone\@:
    ret
.endm

    block fill, 0
    block copy, 1

# As `adaptive_copy`, for `rep movs`, which repeats its bytes if it copies onto them.
adaptive_copy_string:
    lea rax, [rdi - 1]
    sub rax, rsi
    lea rcx, [rax + 1]
    cmp rax, rdx
    sbb eax, eax
    cmp rcx, rdx
    sbb ecx, ecx
    and eax, ecx
    cmp r13d, 1
    sbb ecx, ecx
    test eax, ecx
    jz adaptive_copy
adaptive_copy_upwards:
    mov rcx, rdx
    rep movsb
    ret

# As `adaptive_missed`.
#   in:       rdi, rsi and rdx, as above; r10, the slot; eax, one for a copy
adaptive_missed_block:
    call adaptive_hold
    cmp byte ptr [r15 + LEARNING], 0
    je 5f
    mov r9, rdx
    mov r12, rdi
    mov ebp, 1
    call adaptive_claim
    mov ebx, edx
    xor ebp, ebp
    cmp dword ptr [r15 + HELD], 0
    je 1f
    mov r12, qword ptr [r15 + HELD + 8 * 5]
    call adaptive_claim
    or ebx, edx
1:  neg ebx
    jc adaptive_release
    cmp dword ptr [r15 + HELD], 0
    je 2f
    mov r12, qword ptr [r15 + HELD + 8 * 6]
    call adaptive_is_private
    mov r12, qword ptr [r15 + HELD + 8 * 5]
    jc 7f
    mov rbp, r9
    mov rcx, r9
    call adaptive_watch_all
7:  call adaptive_locate
    jnc 5f
    shl r8, 32
    lea rbp, [r8 + r11]         # the source
2:  mov r12, qword ptr [r15 + HELD + 8 * 6]
    call adaptive_locate
    jnc 5f
    shl r8, 32
    lea rdx, [r8 + r11]         # the target
    mov ebx, MOST_LINKS
3:  mov eax, dword ptr [r10 + LINK]
    test eax, eax
    jz 4f
    add r10, rax
    sub ebx, 1
    jz 5f
    cmp rdx, qword ptr [r10]
    jne 3b
    cmp rbp, qword ptr [r10 + FORM_SOURCE]
    jne 3b
    cmp r9d, dword ptr [r10 + FORM_LENGTH]
    jbe 6f
    mov dword ptr [r10 + FORM_LENGTH], r9d
    jmp 6f
4:  mov r11d, FORM_BYTES
    call adaptive_take
    jnc 5f
    mov qword ptr [rax], rdx
    mov dword ptr [rax + FORM_LENGTH], r9d
    mov qword ptr [rax + FORM_SOURCE], rbp
    sub rax, r10
    mov dword ptr [r10 + LINK], eax
    add r10, rax
6:  test r9b, 7
    jz 5f
    mov byte ptr [r10 + FORM_IS_ODD], 7
5:  clc
    jmp adaptive_release
