"""Taint and value ranges: which sites depend on a secret, and what their addresses can reach.

It takes a `cfg.Program` and a policy, and `taint.findings.analyse` gives the findings, each with a path from a secret,
and the assumptions that they rest on. `domain` has the abstract values and memory, `interp` runs one function on them,
`interproc` summarises each function once in terms of its inputs, with `models` for imports, and `taint` decides which
inputs are secret. `bounds` then runs single functions again for the facts that rewriting needs.

There are two kinds of run. A taint run makes assumptions about memory and lists them. A strict run makes none, and only
its facts may decide whether a rewrite is correct. Every limit is a count, so one input always gives one result, and
code that is given up on is a finding.
"""
