"""An SLP vectorizer for lookups that feed one another, as in the rounds of a table cipher. It needs AVX-512.

`trees` cuts the function into trees of blocks. `flow` follows each, and writes every value as an XOR of rotated and
masked words (`xor_forms`). `sums` finds the lookups that are only ever used XORed together, and `schedule` batches
them. The indices of a batch are then routed from the results of earlier ones (`supply`, `routing`) without leaving the
vector registers, and `dce` drops the scalar code that has become needless. The result is a *vector network*.

Invariants: a block is taken with all of its lookups or not at all, and those that are left get single sweeps. Every
value that other code can see stays exact. A table that is only guessed to be constant is compared at run time.
"""
