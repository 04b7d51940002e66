"""Generate calls of an entry point with no harness.

An `Inputs` describes a call as a tree of buffers, with the spans that are secret. `settings` reads the part that a
policy gives, `shapes` guesses the rest from the function's summary, and `search` corrects the guess by running the
original, never the hardened file. The bytes depend only on the description and a secret's number, and each buffer has
the same address in both files and ends at an unmapped page.
"""
