"""A quick sample of generated programs, and the checks that judge them."""
