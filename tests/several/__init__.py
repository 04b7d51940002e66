"""Several files in one command."""
