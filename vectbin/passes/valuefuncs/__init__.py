"""Stand-ins for the imports that take a number and return one: `rounding` for libm's, and `characters` for ctype.h's.

`memfuncs.calls` puts them in place of the calls. Each may change what the callee could, is the same on every target,
and on a decoy path raises no floating-point flag and changes no memory.
"""
