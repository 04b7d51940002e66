"""An SLP vectorizer for lookups that feed one another, as in the rounds of a table cipher.

`trees` cuts the function into trees of blocks. `flow` follows each, and writes every value as an XOR of rotated and
masked words (`xor_forms`). `sums` finds the lookups that are only ever used XORed together, and `schedule` batches
them. The indices of a batch are then routed from the results of earlier ones (`supply`, `routing`) without leaving the
vector registers, and `dce` drops the scalar code that has become needless. The result is a *vector network*.

All of that serves both targets. They differ in how a batch fetches (`dwordwise` for AVX-512, `bytewise` for AVX2), and
in that AVX2 has no free registers, so `borrowing` and `spills` make do with eight of the program's.

Invariants: a block is taken with all of its lookups or not at all, and those that are left get single sweeps. Every
value that other code can see stays exact. Whatever is guessed of a table or the CPU is tested at run time.
"""
