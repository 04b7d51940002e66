"""Find the same function or site in another build, by the structure of its code."""
