"""Close the channels of single instructions: operand-dependent timing, silent stores and computation simplification.

It takes a linked file, so that it sees the expanded macros of the other passes, and gives that file's copies back as
assembly text to be linked again. `watch` adds what single instructions show to the taint analysis. `exposure` prunes
those by ranges and by the `solver`, and what is left are the sites. `linked` recovers a copy as a function, `replace`
has the `rules` write a stub for each site, and `transcribe` hands the result to the emitter with the old marks. In the
second scan, `check` shows each replacement to be safe from its bytes.

A replacement leaves the live registers, flags and memory as its instruction would. What a rule adds goes through
`lower` again, so no replacement opens another channel that is to be closed. An instruction that is refused stays as it
is, and `sites` reports it.
"""
