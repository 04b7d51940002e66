"""Learn from the user's own program where a secret goes: `--command`.

`learner` runs the command under the tracer of `verification`. `tracing` follows its threads, with blocks that
`translate` has made to keep a `shadow` of each byte, `streams` follows what they write and read, and `sharing` notices
what they map. The first run shows which instructions meet a secret, and where calls and branches lead. From that,
`scope` picks entry points, and a second run lets `inputs` see which of their inputs are secret. `study` repeats that
while the analysis misses a leak that a run showed, or knows of `implicit` flows or `data` in doubt that the runs have
not marked. `bounds` measures what the code leaves open. The facts become lines of a policy.

Facts steer the taint analysis, and give bounds that are guarded. Strict runs never read them, so a wrong or stale fact
cannot change what an output computes. Within the code that is analysed, a run clears no site.
"""
