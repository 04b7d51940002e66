"""Loads and stores at secret addresses become *sweeps*: code that touches all that the address can reach.

The modules here serve every target. `sites` describes an access as a `Lookup` or a `StoreSite`, or refuses it.
`table_base` recovers the public start of its reach, `batches` groups the lookups that can share a sweep, and `planes`
lays constant tables out afresh. The subpackages write the sweeps.

Invariants: which addresses a sweep touches, and in what order, depends on no secret. It reads only pages that are known
to be readable, unless under a mask, and rewrites only bytes that are owned, unless in atomic steps. The program's
own instruction still does the arithmetic and sets the flags, with a register or a stack cell as its memory operand.
"""
