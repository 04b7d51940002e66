"""Turn a function's findings into stubs and linearized regions, for each target.

`manager.py` lists the passes in the order that they run. Those that plan regions run once for all targets. Each of the
others takes a `Unit`, hangs stubs on its `Rewritten` function, and returns the outcome of the sites that it took up.
`attempts.py` drives the list: if a region is refused or sites remain, it tries the function again with other regions.

Invariants: a pass relies only on facts that hold for any caller (`analysis/bounds`), or checks them at run time. It
changes no instruction of the function, and names no scratch register. A site that no pass takes up remains.
"""
