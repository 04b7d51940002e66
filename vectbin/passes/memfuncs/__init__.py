"""*Stand-ins*: constant-time code in line for calls of the C library (`calls`), and for `rep movs` and `rep stos`.

A block whose address or length is secret lies in a public *window*, which `windows` bounds and shows to be readable or
writable. The code (`builder`) touches the whole window a word at a time, and selects the block's bytes under masks. It
uses only general registers and the stack, so it is the same on every target, and it changes nothing on a decoy path.
A block with no such window gets one of the `byte_loops`.

A string's window (`string_windows`) ends with its object, if that is known. `string_scan` reads all of it, and goes on
only into pages that the string reaches. `strings` joins the two kinds of code. The functions that take no memory are in
`valuefuncs`.
"""
