# A load or store goes through every address that the real path has ever used for it in this node.
#
# Its slot is the first of a list of runs. A run is one qword: the offset of its last byte, its stride, a sixteenth of its
# anchor, which never changes, and how many elements come before the last. Then comes the distance to the next run.

.set RUN_ANCHOR, 6
.set RUN_MORE, 7
.set LINK, 8
.set ONLY_ANCHOR, 12            # in a slot: the anchor, as long as there is one element and it needs no lock
.set IS_MASKED, 14              # in a slot: a byte
.set MOST_LINKS, 512

# A run grows over elements that were not seen, so that a table is covered early: this many, or this many bytes of them.
.set MOST_FILLED, 32
.set MOST_FILLED_BYTES, 128
.set SPARSE, 64                 # the stride from which the first limit holds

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
  .ifeq ONLY_TOUCHES
    cmov\condition r8, \value
  .endif
    lock
    sized cmpxchg, \size, \place, r8
    jne 7b
.endm

# One element, whose last byte is at r9. If that is r12, r12 becomes all ones.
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
    .ifeq ONLY_TOUCHES
      cmove r8, r11
    .endif
    sized mov, \size, r9+1-\size, r8
  .else
    fetch r8, \size, r9+1-\size
    cmp r9, r12
    cmove r11, r8
  .endif
    cmove r12, qword ptr [r15 + NOWHERE]
.endm

# Before a store that may be to shared bytes.
#   clobbers: rax
.macro watch_value size, stores
  .if \stores && \size == 8
    xor eax, eax
    cmp r12, -1
    cmovne rax, r11
    call adaptive_watch
  .endif
.endm

#   in:       r9, the last byte; rdx, the stride; the top byte of ecx, how many elements come before
.macro visit_run size, stores, is_shared
4:  visit \size, \stores, \is_shared
    sub r9, rdx
    sub ecx, 1 << 24
    jae 4b
.endm

#   in:       r12, the address of the last byte; r10, the slot; for a store, r11
#   out:      for a load, the low bytes of r11
#   clobbers: r8, r9, r10, r12
.macro access name, size, stores
.p2align 4
adaptive_\name\size:
    movzx r8d, word ptr [r10 + ONLY_ANCHOR]
    mov r9d, dword ptr [r10]
    cmp r9d, dword ptr [r15 + r8 + READABLE + 4 * \stores]
    jae .Lsweep\@
    add r9, qword ptr [r15 + r8 + BASE]
    test r13d, r13d
    cmovnz r12, r9
    cmp r12, r9
    jne .Lsweep\@
  .if ONLY_TOUCHES
  .elseif \stores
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
    test r13d, r13d
    cmovnz r12, qword ptr [r15 + NOWHERE]
.Lrun\@:
    movzx r8d, byte ptr [r10 + RUN_ANCHOR]
    shl r8d, 4
    mov rcx, qword ptr [r10]
    mov r9d, ecx
    shr rcx, 32
    movzx edx, cx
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
    cmp r12, -1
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
    mov eax, ecx
    shr eax, 24
    imul eax, edx
    lea eax, [2 * rax + 2 * \size + \stores]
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
1:  sub r9d, edx
    sub ecx, 1 << 24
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
  .if ONLY_TOUCHES
  .elseif \stores
    sized mov, \size, r12+1-\size, r11
  .else
    fetch r11, \size, r12+1-\size
  .endif
    jmp .Ldone\@
.endm

# A touch is a store that changes nothing.
.set ONLY_TOUCHES, 1
    access touch, 1, 1
.set ONLY_TOUCHES, 0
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
    cmove r12, qword ptr [r15 + NOWHERE]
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
    mov r12, r8
    shl r12, 48 - 4
    or r12, rbx                 # a run of this element alone
    mov r9, r10
    xor eax, eax
    lock cmpxchg qword ptr [r9], r12
    jne 1f
    imul ebp, r8d
    cmp ebp, FIRST_SHARED
    jae 5f
    xchg word ptr [r9 + ONLY_ANCHOR], r8w
    jmp 4f
1:  mov ebp, MOST_LINKS
2:  call adaptive_extend_run
    jc 4f
    mov eax, dword ptr [r10 + LINK]
    add r10, rax
    sub ebp, 1
    jz 5f
    test eax, eax
    jnz 2b
    mov r11d, 16
    call adaptive_take
    jnc 5f
    mov qword ptr [rax], r12
    sub rax, r10
    mov dword ptr [r10 + LINK], eax
4:  movzx eax, byte ptr [r9 + RUN_MORE]
    or eax, dword ptr [r9 + LINK]
    jz 5f
    mov word ptr [r9 + ONLY_ANCHOR], 0
5:  clc
    jmp adaptive_release

# Make a run cover one more element, if that adds few others.
#   in:       r10, the run; r8, the anchor; ebx, the offset of the element's last byte
#   out:      the carry, if it does
#   clobbers: rax, rcx, rdx, rsi, rdi, r11
adaptive_extend_run:
    movzx eax, byte ptr [r10 + RUN_ANCHOR]
    shl eax, 4
    cmp eax, r8d
    jne 4f
    mov r11, qword ptr [r10]
    mov edi, r11d               # the offset of its last element, and in esi that of its first
    shr r11, 32
    movzx ecx, r11w
    shr r11d, 24
    mov eax, r11d
    imul eax, ecx
    mov esi, edi
    sub esi, eax
    mov eax, edi
    sub eax, ebx
    jz 3f
1:  neg eax
    js 1b
2:  jecxz 5f                    # Euclid's algorithm gives the new stride
    xor edx, edx
    div ecx
    mov eax, ecx
    mov ecx, edx
    jmp 2b
5:  mov ecx, eax
    cmp ebx, edi
    cmova edi, ebx
    cmp ebx, esi
    cmovb esi, ebx
    mov eax, edi
    sub eax, esi
    xor edx, edx
    div ecx
    cmp eax, 0xff
    ja 4f
    cmp ecx, 0xffff
    ja 4f
    mov edx, eax
    sub edx, r11d
    mov esi, MOST_FILLED
    cmp ecx, SPARSE
    jae 6f
    imul edx, ecx
    mov esi, MOST_FILLED_BYTES
6:  cmp edx, esi
    ja 4f
    shl eax, 24
    or eax, ecx
    imul ecx, r8d, 4096
    or eax, ecx
    shl rax, 32
    or rax, rdi
    mov qword ptr [r10], rax
3:  stc
    ret
4:  clc
    ret
