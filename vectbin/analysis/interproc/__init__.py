"""Function summaries, and their use at calls.

A `Summary` says what a function returns, stores and shows an observer, in terms of the labels of its own inputs. The
`Summarizer` makes one for each function when it is first needed, and more for callers that pass it known functions.
`calls` resolves a call, with `pointers` for one through a pointer, and `instantiate` puts the caller's values in place
of the callee's inputs, which is also where two inputs are found to alias. `scans` sets the summarizer up and drives it:
on demand, or bottom-up on every core.

A summary's `calls` lead only to summaries that were finished before it, so they form no cycle. `recursion` iterates
over a cycle, and keeps the calls that close it apart. A call that is not followed, for a recursion that does not settle
or for a limit, counts as one of unknown code and carries its `Obstacle`. No result depends on the number of workers.
"""
