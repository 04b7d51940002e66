"""Functions recovered from a file, in the one form that the analysis and every pass share."""
