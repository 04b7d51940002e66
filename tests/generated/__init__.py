"""A quick sample of generated programs."""
