"""Cycles on an AMD Zen 4, as `python -m tools.benchmark costs` measures them. It times one kernel for each name."""

# Between the starts of two independent ones
LOAD = 1.0
SPLIT_LOAD = 1.6
"""A load that spans two lines."""
MASKED_LOAD = 3.2
"""The same under a byte mask, which has to be made first."""
PERMUTE = 1.0
TEST = 0.7
"""A predicted branch on a public address."""

# From operand to result
PERMUTE_LATENCY = 5.0
SHUFFLE_LATENCY = 2.0
"""Of bytes, within a quarter of a register."""
SIMPLE = 1.0
"""A blend, a shift or a bitwise operation."""

# For each line of a sweep
BLEND_LINE = 2.1
SPLIT_BLEND_LINE = 3.0
MAP_LINE = 4.9

# Before a sweep
AIM = 6.0
"""From an offset to the vectors that select its element."""
NOTE = 6.8
"""Adding a store to a batch."""
MAP = 8.9
"""The reverse map of a batch."""
CHECK = 1.5
"""Comparing another access with the object."""
