"""The abstract domain: values, memory and machine states, with their joins and widening.

A `Value` has taint labels, alternatives and a value number. Each alternative (`Part`) is a strided interval of offsets
from a `Root`, such as the frame or an argument; a plain number has the root `NUMBER`. Labels stand for the inputs of
one function, not for secrets, so one run serves every caller. Values that share a definition differ by a known
constant, which is how a comparison of one narrows the others.

Values and the contents of objects are immutable, so a copy of a `State` is shallow. A range covers every concrete
result, and a join only adds labels and alternatives. `memory` states what it assumes; `strict_memory` assumes nothing.
"""
