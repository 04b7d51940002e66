# A load or store goes through every address that the real path has ever used for it in this node.
#
# Its slot is the first of a list of runs. A run has the offset of its last byte, its anchor, how many elements come
# before the last, and the distance to the next run. The first three are one qword, and its anchor never changes.

.set RUN_ANCHOR, 4
.set RUN_MORE, 6
.set LINK, 8
.set IS_MASKED, 14              # in a slot: a byte
.set MOST_LINKS, 512
.set WIDEST_GAP, 64             # a run grows over this many bytes, so that a table is covered before each entry is seen

.macro fetch register, size, place
  .if \size == 8
    mov \register, qword ptr [\place]
  .elseif \size == 4
    mov \register\()d, dword ptr [\place]
  .elseif \size == 2
    movzx \register\()d, word ptr [\place]
  .else
    movzx \register\()d, byte ptr [\place]
  .endif
.endm

.macro sized action, size, place, register
  .if \size == 8
    \action qword ptr [\place], \register
  .elseif \size == 4
    \action dword ptr [\place], \register\()d
  .elseif \size == 2
    \action word ptr [\place], \register\()w
  .else
    \action byte ptr [\place], \register\()b
  .endif
.endm

# Store \value to shared bytes if \left and \right compare as \condition says. No other writer's store is lost.
#   clobbers: rax, r8
.macro exchange_if size, place, value, left, condition, right
    fetch r8, \size, \place
    mov rax, r8
7:  mov r8, rax
    cmp \left, \right
    cmov\condition r8, \value
    lock
    sized cmpxchg, \size, \place, r8
    jne 7b
.endm

# One element, whose last byte is at r9. If that is r12, r12 becomes rdx.
#   clobbers: rax, r8
.macro visit size, stores, is_shared
  .if \stores && \is_shared
    .if \size > 1
      lea eax, [r9 + 1]
      test al, \size - 1
      jz 5f
      .set index, 0             # a locked access must not span two lines
      .rept \size
        exchange_if 1, r9+1-\size+index, r11, r9, e, r12
        ror r11, 8
        .set index, index + 1
      .endr
      rol r11, 8 * \size % 64
      jmp 6f
    .endif
5:  exchange_if \size, r9+1-\size, r11, r9, e, r12
6:  cmp r9, r12
  .elseif \stores
    fetch r8, \size, r9+1-\size
    cmp r9, r12
    cmove r8, r11
    sized mov, \size, r9+1-\size, r8
  .else
    fetch r8, \size, r9+1-\size
    cmp r9, r12
    cmove r11, r8
  .endif
    cmove r12, rdx
.endm

# Before a store that may be to shared bytes.
#   clobbers: rax
.macro watch_value size, stores
  .if \stores && \size == 8
    xor eax, eax
    cmp r12, rdx
    cmovne rax, r11
    call adaptive_watch
  .endif
.endm

.macro visit_run size, stores, is_shared
4:  visit \size, \stores, \is_shared
    sub r9, \size
    sub ecx, 1
    jae 4b
.endm

#   in:       r12, the address of the last byte; r10, the slot; for a store, r11
#   out:      for a load, the low bytes of r11
#   clobbers: r8, r9, r10, r12
.macro access name, size, stores
.p2align 4
adaptive_\name\size:
    movzx r8d, word ptr [r10 + RUN_ANCHOR]
    mov r9d, dword ptr [r10]
    cmp r9d, dword ptr [r15 + r8 + READABLE + 4 * \stores]
    jae .Lsweep\@
    cmp qword ptr [r10 + RUN_MORE], 0
    jne .Lsweep\@
  .if \stores
    cmp r8d, FIRST_SHARED
    jae .Lsweep\@
  .endif
    add r9, qword ptr [r15 + r8 + BASE]
    test r13d, r13d
    cmovnz r12, r9
    cmp r12, r9
    jne .Lsweep\@
  .if \stores
    fetch r8, \size, r9+1-\size
    test r13d, r13d
    cmovz r8, r11
    sized mov, \size, r9+1-\size, r8
  .else
    fetch r11, \size, r9+1-\size
  .endif
    ret
.Lsweep\@:
    mov qword ptr [r15 + SPARE], rax
    mov qword ptr [r15 + SPARE + 8], rcx
    mov qword ptr [r15 + SPARE + 16], rdx
    mov qword ptr [r15 + SPARE + 24], r10
    mov rdx, -1
    test r13d, r13d
    cmovnz r12, rdx
.Lrun\@:
    mov rcx, qword ptr [r10]
    mov r9d, ecx
    shr rcx, 32
    movzx r8d, cx
    shr ecx, 16
    cmp r9d, dword ptr [r15 + r8 + READABLE + 4 * \stores]
    jae .Lunsure\@
    add r9, qword ptr [r15 + r8 + BASE]
  .if \stores
    cmp r8d, FIRST_SHARED
    jae .Lshared\@
  .endif
.Lplain\@:
    visit_run \size, \stores, 0
.Lnext\@:
    mov eax, dword ptr [r10 + LINK]
    add r10, rax
    test eax, eax
    jnz .Lrun\@
.Lend\@:
    cmp r12, rdx
    jne .Lmissed\@
.Ldone\@:
    mov rax, qword ptr [r15 + SPARE]
    mov rcx, qword ptr [r15 + SPARE + 8]
    mov rdx, qword ptr [r15 + SPARE + 16]
    ret
  .if \stores
.Lshared\@:
    watch_value \size, 1
    visit_run \size, 1, 1
.Lwatched\@:
    cmp byte ptr [r15 + LEARNING], 0
    jne .Lnext\@
    jmp .Lend\@
  .endif
.Lunsure\@:
    test r8d, r8d
    jz .Lnext\@
    imul eax, ecx, 2 * \size
    add eax, 2 * \size + \stores
    call adaptive_may_use
    jnc .Leach\@
    add r9, qword ptr [r15 + r8 + BASE]
  .if \stores
    jmp .Lshared\@
  .else
    jmp .Lplain\@
  .endif
.Leach\@:
    watch_value \size, \stores
3:  mov eax, 2 * \size + \stores
    call adaptive_may_use
  .if HAS_AVX2 && \stores == 0
    jc 2f
    mov eax, \size
    call adaptive_load_masked
    jmp 1f
  .else
    jnc 1f
  .endif
2:  push r8
    push r9
    add r9, qword ptr [r15 + r8 + BASE]
    visit \size, \stores, 1
    pop r9
    pop r8
1:  sub r9d, \size
    sub ecx, 1
    jae 3b
  .if \stores
    jmp .Lwatched\@
  .else
    jmp .Lnext\@
  .endif
.Lmissed\@:
    mov r10, qword ptr [r15 + SPARE + 24]
    mov eax, 2 * \size + \stores
    call adaptive_missed
    jc .Lrun\@
  .if \stores
    sized mov, \size, r12+1-\size, r11
  .else
    fetch r11, \size, r12+1-\size
  .endif
    jmp .Ldone\@
.endm

.irp size, 1, 2, 4, 8
    access load, \size, 0
    access store, \size, 1
.endr

# Visit an element on a page that this call has not used. If the real path has always wanted it, a miss follows and makes
# the page known. Once it has not, that would show, and the load is masked from then on.
#   in:       r8, the anchor; r9, the offset of the last byte; eax, the size; r11 and r12, as for `visit`
.if HAS_AVX2
adaptive_load_masked:
    call adaptive_hold
    cmp r8d, FIRST_SHARED
    jb adaptive_release
    cmp qword ptr [r15 + r8 + BASE], 0
    je adaptive_release
    add r9, qword ptr [r15 + r8 + BASE]
    mov r10, qword ptr [r15 + SPARE + 24]
    cmp byte ptr [r10 + IS_MASKED], 0
    jne 1f
    cmp r9, r12
    je adaptive_release
    mov byte ptr [r10 + IS_MASKED], 1
1:  movaps xmmword ptr [r15 + BORROWED], xmm0
    movaps xmmword ptr [r15 + BORROWED + 16], xmm1
    lea rsi, [r9 + 1]
    sub rsi, rax
    mov ecx, esi
    and ecx, 3
    sub rsi, rcx
    add eax, ecx
    xor ebx, ebx
    cmp r9, r12
    cmove ebx, eax
    mov eax, 0x0c080400
    vmovd xmm1, eax
    vpmovzxbd xmm1, xmm1
    vmovd xmm0, ebx
    vpbroadcastd xmm0, xmm0
    vpcmpgtd xmm0, xmm0, xmm1
    vpmaskmovd xmm0, xmm0, xmmword ptr [rsi]
    vmovaps xmmword ptr [r15 + BORROWED + 32], xmm0
    cmove r11, qword ptr [r15 + rcx + BORROWED + 32]
    cmove r12, rdx
    movaps xmm0, xmmword ptr [r15 + BORROWED]
    movaps xmm1, xmmword ptr [r15 + BORROWED + 16]
    mov qword ptr [r15 + HELD + 8 * 10], r11
    mov qword ptr [r15 + HELD + 8 * 11], r12
    jmp adaptive_release
.endif

# The real path's address was not swept. Either its page is new to this call, or the schedule learns it.
#   in:       r12, the last byte; r10, the slot; eax, twice the size, plus one for a store
#   out:      the carry, if another sweep is worth trying
adaptive_missed:
    call adaptive_hold
    cmp byte ptr [r15 + LEARNING], 0
    je 5f
    mov ebp, eax
    and ebp, 1
    shr eax, 1
    mov r9d, eax
    sub r12, r9
    add r12, 1
    call adaptive_claim
    neg edx
    jc adaptive_release
    lea eax, [2 * r9 + rbp]
    cmp eax, 2 * 8 + 1
    jne 2f
    call adaptive_is_private
    jc 2f
    mov rax, qword ptr [r15 + HELD + 8 * 10]
    call adaptive_watch
2:  call adaptive_locate
    jnc 5f
    lea ebx, [r11 + r9 - 1]
    mov rdx, r8
    shl rdx, 32
    or rdx, rbx                 # a run of this element alone
    xor eax, eax
    lock cmpxchg qword ptr [r10], rdx
    je 5f
    mov ebp, MOST_LINKS
1:  mov rsi, qword ptr [r10]
    cmp r8w, word ptr [r10 + RUN_ANCHOR]
    jne 3f
    mov eax, esi
    sub eax, ebx
    lea ecx, [r9 - 1]
    test eax, ecx
    jnz 3f
    mov edi, esi                # the last byte of its last element, and in esi that of its first
    shr rsi, 48
    imul esi, r9d
    neg esi
    add esi, edi
    lea eax, [rdi + WIDEST_GAP]
    cmp ebx, eax
    ja 3f
    lea eax, [rbx + WIDEST_GAP]
    cmp eax, esi
    jb 3f
    cmp ebx, edi
    cmova edi, ebx
    cmp ebx, esi
    cmovb esi, ebx
    mov eax, edi
    sub eax, esi
    bsf ecx, r9d
    shr eax, cl
    cmp eax, 0xffff
    ja 3f
    shl eax, 16
    or eax, r8d
    shl rax, 32
    or rax, rdi
    mov qword ptr [r10], rax
    jmp 5f
3:  mov eax, dword ptr [r10 + LINK]
    add r10, rax
    sub ebp, 1
    jz 5f
    test eax, eax
    jnz 1b
    mov r11d, 16
    call adaptive_take
    jnc 5f
    mov qword ptr [rax], rdx
    sub rax, r10
    mov dword ptr [r10 + LINK], eax
5:  clc
    jmp adaptive_release
