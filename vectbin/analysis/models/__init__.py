"""Code that is not analysed: imports, system calls, and a C library that is linked in.

`imports` is the one table from a name to an `ImportModel`. A model takes an `ExternalCall`, changes the state as the
call would, and returns the labels that the call shows an observer. A name with no model is unknown code, which may
read, write and show all that its arguments reach, so a model only ever narrows that. To add one, put its name in a row
of the table; most fit a `libc.Signature`. `static_libc` recognises the functions of a linked glibc or musl that read
input, so that they get the same models without symbols.
"""
