"""`vectbin verify`."""
