"""Run the stages of `scan` and `harden`, and decide what may be claimed.

`pipeline` is the whole route, from a checked `request` to a report and the output's bytes: analyse, rewrite (`planner`,
which has `compile_function` run the passes), close the instruction-level channels (`postlink`), link, scan the output a
second time (`validate`), and report, with the advice that `trials` bears out.
`reuse` says what each of those may take from the cache. `audit` repeats the second scan from a hardened file alone.
With several files the route is taken once for each, under its view of the others (`views`), and `several` joins the
reports.

Invariants: each finding has one outcome, the worst that it has in any copy on any target. A site counts as hardened
only if the second scan confirms that. The same input and options give the same bytes on any number of cores. Nothing
here writes a file but the cache's.
"""
