"""`vectbin probe`: test on this CPU the three rules on which masked and gathered accesses rest.

It takes a target and no file, and gives a `ProbeReport`. An experiment times one instruction on a dozen operands under
one observer (`plans`), in passes that each have a process of their own (`measure`), and compares each pair of operands
by Welch's t-test. A rule holds only if each experiment saw its known-leaky control, and found no difference between an
operand and itself or between two that the rule allows (`verdicts`). Noise makes it inconclusive, never holding.
"""
