"""Run code under ptrace, and record what an observer sees of it.

`library` calls one function of a loaded file, and `supervisor` watches a whole command. Both give a trace for each
thread, or raise `Failure`. Tracing is by dynamic binary translation: `translate` copies each block with code that logs
the values that `observer` names, and the copy runs with the program's own registers and stack. Threads take turns in a
fixed order, so equal inputs give equal traces. A command's system calls pass through `interception`, which fixes its
`randomness` and its `clocks`, and makes the `substitution` of the file. Nothing here knows what is secret.
"""
