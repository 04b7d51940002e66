"""The abstract interpreter, for one function at a time.

`fixpoint.Interpreter` takes a function and a memory model, visits the blocks in weak topological order, and widens at
loop heads until the states settle. It gives the state at each block and on leaving, the labels that each instruction
shows an observer, and what each input is used for. `transfer` runs one instruction, and `refine` applies a branch's
condition. Calls go to `interproc.calls`. An instruction whose operands are as they were a round before repeats its last
step (`repeats`), and `strict_runs` keeps the settled runs that rewriting asks for more than once.

A value that differs between the arms of a branch gets that branch's labels where they meet. A taint run never drops a
path as impossible. A run that exceeds its budget raises `OverBudget`, and none of its states may then be used.
"""
