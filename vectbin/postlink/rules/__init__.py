"""The replacements. A rule takes a `LoweringJob`, and writes instructions that do the same into a `RuleBuilder`.

It leaves the flags that its job wants, and may change any other: `lower` saves those that must be kept. It adds an
instruction with `put` only if that is safe on every channel, and otherwise with `do`, which may replace it in turn.
"""
