"""`python -m tools.benchmark SUBCOMMAND`: every figure in the docs.

A subcommand is a module with `add_arguments(parser)` and `run(options, harness)`, which returns whether its targets
were met. `__main__.SUBCOMMANDS` lists them. All work through one `Harness`: it builds drivers in the corpus's
`Workspace`, hardens, compares results with the original's, times, and opens the `Page` that names the CPU. Three
rules hold throughout. A file that gives other results is never timed. Times that are compared take turns in one run,
on one core. What could not be hardened or measured keeps its row, which says why.
"""
