"""`vectbin policy`: write a policy for a file, or carry one over to its next release."""
