"""Loads and stores at secret addresses for the avx512 target, whose sweeps have `zmm16-31` and `k1-k7` to themselves.

A load's sweep leaves the element in a vector register, and the program's instruction then takes it from there. A
store's instruction runs first, into a register, and the sweep follows. The default strategy loads by permute trees and
stores by blends in place. VeCT's two use masked accesses or gathers, and store into padded copies on the stack.
"""
