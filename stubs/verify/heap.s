# An allocator that stands in for the C library's while results are compared. It gives both files the same addresses
# and reuses none, so all that they allocate can be compared as one buffer.
#
# Each routine has the inputs, outputs and clobbers of the C function in its name. `heap_used` counts the bytes at HEAP.
# A block follows a word with its size, in the form that glibc gives a mapped one, so malloc_usable_size still works.

.set .Lmapped, 2
.set .Lmost_filled, 1 << 16

heap_malloc:
    mov rsi, rdi
    mov edi, 16
heap_memalign:
heap_aligned_alloc:
    call .Ltake
    test rax, rax
    jz .Ltaken
    mov rdx, rax                        # not zeros, which would hide a missing store of zeros
    mov rdi, rax
    mov ecx, .Lmost_filled
    cmp rsi, rcx
    cmovb rcx, rsi
    mov al, 0xa5
    rep stosb
    mov rax, rdx
    ret

heap_calloc:
    mov rax, rdi
    mul rsi
    mov rsi, -1
    cmovno rsi, rax
    mov edi, 16
.Ltake:                                 # rdi: alignment, rsi: bytes, which it rounds up
    mov rax, rsi
    or rax, rdi
    shr rax, HEAP_BITS
    jnz .Lnone
    lea rcx, [rdi - 1]
    or rcx, 15
    add rsi, 15
    and rsi, -16
    lea rdx, [rsi + rcx + 1]
    mov rax, rdx
    lock xadd [rip + heap_used], rax
    add rdx, rax
    shr rdx, HEAP_BITS
    jnz .Lnone
    movabs rdx, HEAP
    add rax, rdx
    or rax, rcx
    inc rax
    lea rdx, [rsi + 16 + .Lmapped]
    mov [rax - 8], rdx
.Ltaken:
    ret
.Lnone:
    xor eax, eax
    ret

heap_posix_memalign:
    push rdi
    mov rdi, rsi
    mov rsi, rdx
    call heap_memalign
    pop rdi
    test rax, rax
    jz .Lno_memory
    mov [rdi], rax
    xor eax, eax
    ret
.Lno_memory:
    mov eax, 12
    ret

heap_realloc:
    push rdi
    mov rdi, rsi
    call heap_malloc
    pop rdi
    test rax, rax
    jz .Ltaken
    test rdi, rdi
    jz .Ltaken
    mov rcx, [rdi - 8]                  # glibc's own blocks may come here: one that is not mapped has 8 bytes more
    mov edx, ecx
    and edx, .Lmapped
    and rcx, -8
    lea rdx, [8 + 4 * rdx]
    sub rcx, rdx
    cmp rsi, rcx
    cmovb rcx, rsi
    push rdi
    mov rsi, rdi
    mov rdi, rax
    rep movsb
    pop rdi
heap_free:                              # clears the block, which is no result. It keeps rax.
    movabs rdx, HEAP
    xor rdx, rdi
    shr rdx, HEAP_BITS
    jnz .Ltaken
    mov rcx, [rdi - 8]
    sub rcx, 16 + .Lmapped
    xchg rax, rdx
    rep stosb
    mov rax, rdx
    ret
