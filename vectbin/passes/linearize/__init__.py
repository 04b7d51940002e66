"""Linearization: run every path that a secret branch chooses among, and keep the results of the real one."""
