"""Integer divisions become multiplications by a reciprocal, or a fixed number of shifts and subtractions.

`strategy` takes the operands' ranges and secrecy to the cheapest method, and `stub` writes it. A real division by zero
or an overflow still raises `SIGFPE`. A decoy's never does, so a division in a region is replaced even if it is public.
"""
