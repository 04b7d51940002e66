"""Read an x86-64 ELF file into an `Image`, and write it out again with code added.

`read.load` takes any bytes, and gives an immutable `Image` or an InputError that names the cause. `headers` checks
every offset and size before LIEF reads the symbols and relocations. Addresses are the file's own, before any load bias.
`linked` maps several files side by side for the analysis, with the symbols between them bound as `scope` finds.
Writing has three steps: `layout.plan_layout` says where added code will lie, `write.build` takes that code with its
patches and unwind rows as an `Addition`, and `record.embed` appends one opaque note. No address of the input's code or
data changes; only tables that the loader alone reads may move. The output depends on nothing but the input's bytes and
the addition, and it survives `strip` and `patchelf`. `check` has LIEF read each result back before it is returned.
"""
