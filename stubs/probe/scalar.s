# The controls: plain accesses whose operand, a qword, is their offset. observers.s has the contract.

.macro scalar_load_prepare
    movq xmm1, qword ptr [rdi]
.endm

.macro scalar_load_access
    movq rdx, xmm1
    add rdx, rcx
    mov eax, dword ptr [rdx + rax]
    and eax, 0                          # unlike xor, this waits for the load
.endm

.macro scalar_store_prepare
    scalar_load_prepare
.endm

.macro scalar_store_access
    movq rdx, xmm1
    add rdx, rcx
    mov dword ptr [rdx + rax], -1
.endm

observe scalar_load, load
observe scalar_store, store
