"""`vectbin regress`."""
