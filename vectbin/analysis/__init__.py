"""Taint and value ranges: which sites depend on a secret, and what their addresses can reach."""
