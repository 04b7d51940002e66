"""Each stub against the instruction that it replaces."""
